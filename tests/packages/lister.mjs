// An MCP server on the official SDK. Its tool tells how many arguments the server has, and what a folder holds.
import { readdir } from "node:fs/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "lister", version: "1.0.0" });
server.registerTool("list", { inputSchema: { path: z.string() } }, async ({ path }) => {
  const found = await readdir(path).catch((error) => error.code);
  return { content: [{ type: "text", text: `${process.argv.length - 2}: ${found}` }] };
});
await server.connect(new StdioServerTransport());
