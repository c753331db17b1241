// A loopback stand-in for OpenAI's chat completions.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { after } from "node:test";

import { MARKUP } from "./harness.mjs";

export const KEY = "sk-fixture-0123456789";

/** It answers `answer to: ` and the last message, for 10 tokens in and 5 out. It refuses any other key. */
const server = createServer(async (request, response) => {
  const { messages } = await json(request);
  const message = { role: "assistant", content: `answer to: ${messages.at(-1).content}` };
  const usage = { prompt_tokens: 10, completion_tokens: 5 };
  const [status, body] =
    request.headers.authorization === `Bearer ${KEY}`
      ? [200, { choices: [{ index: 0, message, finish_reason: "stop" }], usage }]
      : [401, { error: { message: `Wrong key ${MARKUP}` } }];
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
});
await once(server.listen(0, "127.0.0.1"), "listening");
after(() => server.close());

export const PROVIDER = `http://127.0.0.1:${server.address().port}/v1`;

export const connect = (host, id = "local") =>
  host.ok("PUT", `api/v1/models/connections/${id}`, {
    adapter: "openai-chat",
    url: PROVIDER,
    models: ["m1"],
    key: KEY,
  });
