// The host's own services: what each lets a mod do, and where it is managed.

/** @type {Map<string, {allows: string, place?: string[]}>} */
export const BUILT_IN = new Map([
  ["scheduler", { allows: "Run jobs on a schedule, and queue prompts for agents", place: ["services", "jobs"] }],
  ["models", { allows: "Ask language models, spending on your connections", place: ["services", "models"] }],
  ["agents", { allows: "List your agents", place: ["agents"] }],
  ["operator", { allows: "Read your name and time zone" }],
  ["conversations", { allows: "Read all of every agent's conversations", place: ["services", "conversations"] }],
  ["hooks", { allows: "See every agent's tool calls and results, and block any call", place: ["services", "hooks"] }],
  ["events", { allows: "Receive the application's events", place: ["services", "events"] }],
]);
