// An OpenCode plugin that puts its tools under the loop guard of modhost's memory.
import { execFile } from "node:child_process";

const COMMAND = ["modhost", "exec", "memory", "hook", "opencode"];
const DEADLINE_MS = 5000;

/**
 * @typedef {{ tool: string, sessionID: string, callID: string }} Call
 * @typedef {{ type: string, text?: string }} Text
 * @typedef {{ output?: string, content?: Text[], isError?: boolean, metadata?: { exit?: number | null } }} Result
 * @typedef {Call & { type: string, state?: { status: string, error?: string } }} Part
 * @typedef {{ permissionDecision?: string, permissionDecisionReason?: string, additionalContext?: string }} Answer
 */

/**
 * Never rejects: without an answer, the call passes.
 * @param {object} event
 * @returns {Promise<Answer>}
 */
function ask(event) {
  return new Promise((resolve) => {
    const options = { timeout: DEADLINE_MS };
    const child = execFile(COMMAND[0], COMMAND.slice(1), options, (_error, stdout) => resolve(stdout));
    child.stdin?.on("error", () => {}).end(JSON.stringify(event));
  })
    .then((stdout) => JSON.parse(stdout).hookSpecificOutput ?? {})
    .catch(() => ({}));
}

/**
 * OpenCode takes every export for a plugin, so this is the only one.
 * @param {{ directory: string }} context
 */
export async function ModhostMemory({ directory }) {
  /** @type {Map<string, unknown>} The arguments of each call that is under way. */
  const running = new Map();
  /** @type {Map<string, string[]>} For each session, what the model will read with its next result. */
  const notes = new Map();

  /** @type {(name: string, session: string, fields: object) => Promise<Answer>} */
  const send = async (name, session, fields) => {
    if (!notes.has(session)) notes.set(session, []);
    const answer = await ask({ hook_event_name: name, session_id: session, cwd: directory, ...fields });
    if (answer.additionalContext) notes.get(session)?.push(answer.additionalContext);
    return answer;
  };
  /** @type {(call: Call) => string} */
  const key = (call) => `${call.sessionID} ${call.callID}`;
  /** @type {(call: Call, args: unknown) => object} */
  const describe = (call, args) => ({ tool_name: call.tool, tool_use_id: call.callID, tool_input: args });
  /** @type {(name: string, call: Call, fields: object) => Promise<void>} */
  const end = async (name, call, fields) => {
    const args = running.get(key(call));
    if (running.delete(key(call))) await send(name, call.sessionID, { ...describe(call, args), ...fields });
  };
  /** @type {(session: string) => string[]} */
  const takeNotes = (session) => notes.get(session)?.splice(0) ?? [];

  return {
    /** @type {(input: { sessionID: string }, output: { parts: Text[] }) => Promise<void>} */
    "chat.message": async ({ sessionID }, { parts }) => {
      if (notes.has(sessionID)) return;
      await send("SessionStart", sessionID, { prompt: parts.map((part) => part.text ?? "").join("\n") });
    },

    /** @type {(call: Call, output: { args: unknown }) => Promise<void>} */
    "tool.execute.before": async (call, { args }) => {
      const answer = await send("PreToolUse", call.sessionID, describe(call, args));
      if (answer.permissionDecision === "deny") {
        throw new Error([...takeNotes(call.sessionID), answer.permissionDecisionReason].join("\n\n"));
      }
      running.set(key(call), args);
    },

    /** @type {(call: Call, result?: Result) => Promise<void>} */
    "tool.execute.after": async (call, result) => {
      if (!result) return;
      const { output, content, isError, metadata } = result;
      const response = { output, content, isError, metadata: { exit: metadata?.exit } };
      await end("PostToolUse", call, { tool_response: response });
      for (const text of takeNotes(call.sessionID)) {
        if (Array.isArray(content)) content.push({ type: "text", text });
        else result.output = `${result.output ?? ""}\n\n${text}`;
      }
    },

    // A tool that throws never reaches the hook above.
    /** @type {(input: { event: { type: string, properties: { part?: Part } } }) => Promise<void>} */
    event: async ({ event }) => {
      const part = event.type === "message.part.updated" ? event.properties.part : undefined;
      if (part?.type !== "tool" || part.state?.status !== "error") return;
      const error = part.state.error ?? "";
      const stopped = /user (rejected|dismissed)|execution aborted/i.test(error);
      await end("PostToolUseFailure", part, { error, is_interrupt: stopped });
    },
  };
}
