// A to-do list that the operator reaches by routes, and agents by tools.

import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

/** @typedef {{id: string, title: string, addedBy: string}} Task */

// The home folder is the mod's data folder, which outlives upgrades.
const FILE = join(homedir(), "tasks.json");

/** @type {(statusCode: number, message: string) => Error} */
const refusal = (statusCode, message) => Object.assign(new Error(message), { statusCode });

/** @param {import("../../host/crates/engine/runner/modhost.js").Context} context */
export function activate({ api, tools, settings }) {
  /** @type {Task[]} */
  let tasks = existsSync(FILE) ? JSON.parse(readFileSync(FILE, "utf8")) : [];

  /** @param {Task[]} changed */
  function save(changed) {
    // Synchronous, so that two calls cannot interleave; renamed, so that a crash leaves a whole file.
    writeFileSync(`${FILE}.new`, JSON.stringify(changed), { flush: true });
    renameSync(`${FILE}.new`, FILE);
    tasks = changed;
  }

  /**
   * @param {unknown} title
   * @param {string} addedBy
   */
  async function add(title, addedBy) {
    if (typeof title !== "string" || !title.trim()) throw refusal(400, "a task needs a `title`");
    const maxTasks = await settings.get("maxTasks");
    if (tasks.length >= maxTasks) throw refusal(409, "the list is full; finish a task first");
    const task = { id: randomUUID(), title: title.trim(), addedBy };
    save([...tasks, task]);
    return task;
  }

  /** @param {string} id */
  function finish(id) {
    const task = tasks.find((task) => task.id === id);
    if (!task) throw refusal(404, `no task has the id ${id}`);
    save(tasks.filter((other) => other !== task));
    return task;
  }

  api.get("/tasks", () => ({ tasks }));
  api.post("/tasks", async ({ body }) => ({ status: 201, body: await add(body?.title, "operator") }));
  api.delete("/tasks/:id", ({ params }) => finish(params.id));

  tools.register({
    name: "list",
    description: "Lists the open tasks, oldest first.",
    inputSchema: { type: "object" },
    annotations: { readOnlyHint: true },
    handler: () => ({ tasks }),
  });
  tools.register({
    name: "add",
    description: "Adds a task.",
    inputSchema: { type: "object", properties: { title: { type: "string" } }, required: ["title"] },
    handler: ({ title }, { agentId }) => add(title, agentId ?? "operator"),
  });
  tools.register({
    name: "finish",
    description: "Takes a task off the list.",
    inputSchema: { type: "object", properties: { id: { type: "string" } }, required: ["id"] },
    handler: ({ id }) => finish(id),
  });
}
