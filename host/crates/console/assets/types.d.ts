// What the operator API answers, as far as the console reads it. /api/v1/openapi.json has the whole.

export type Schema = Record<string, any>;
export type SlotName = "control" | "settings" | "archive";
export type Child = Node | string | null | undefined | false | Child[];
/** The signal fires when the page is left. */
export type View = (signal: AbortSignal) => Node | Promise<Node>;

export interface Status {
  overrides: PolicyValue[];
  notes: string[];
  id: string;
  name: string;
  version: string | null;
  description: string | null;
  kind: string;
  isRemote: boolean;
  release: string | null;
  source: { location: string | null; revision: string | null; signedBy: string | null };
  enabled: boolean;
  state: string;
  pids: number[];
  perAgent: boolean;
  agents: { agent: string; state: string; error: string | null }[];
  startedAt: string | null;
  restarts: number;
  error: string | null;
  lastStop: { clean: boolean; problems: string[] } | null;
  permissions: {
    network: boolean | (number | string)[];
    read: string[];
    write: string[];
    services: string[];
    mods: string[];
    publicRoutes: boolean;
    site: boolean;
    ungrantedTools: boolean;
  };
  extends: Record<string, number>;
  dependsOn: Record<string, string>;
  probation: { verdict: "pending" | "failed"; message?: string } | null;
  folderHost?: string;
  quarantine: { call: string; to: string; until: string }[];
  sandbox: { mode: string; unenforced: string[]; denials: string[] };
  routes: { method: string; path: string; access: string; summary?: string; idempotent?: boolean }[];
  sockets: { path: string; access: string }[];
  clients: number;
  siteUrl: string | null;
  tools: Tool[];
  ui: { slot: SlotName; entry: string; title?: string }[];
  hosts?: OnHost[];
}

export interface OnHost {
  host: string;
  state: string;
  version: string | null;
  pids: number[];
  restarts: number;
  error: string | null;
}

export interface Host {
  name: string;
  url: string | null;
  version: string;
  startedAt: string;
  lost: boolean;
}

export interface Tool {
  name: string;
  description: string;
  inputSchema: Schema;
  annotations?: Record<string, unknown>;
  availability: string;
}

export interface Installed extends Status {
  outcome: "installed" | "upgraded" | "unchanged";
  warnings: string[];
  unset: { kind: string; key: string; required: boolean }[];
}

export interface Traffic {
  calls: number[];
  errors: number[];
  latencyMs: (number | null)[];
}

export interface Activity {
  memoryBytes: number;
  traffic: Traffic | null;
}

export interface Crash {
  time: string;
  reason: string;
  version: string | null;
  host?: string;
  agent?: string;
  onTrial?: boolean;
  callsInFlight: { call: string }[];
  lastLines: string[];
}

export interface Timeline {
  events: { time: string; kind: string; version: string | null; detail: string | null }[];
  rollbackTo: string | null;
}

export interface LogEntry {
  time: string;
  source: string;
  level?: string;
  message: string;
  requestId?: string;
  fields?: Record<string, unknown>;
}

export interface Secret {
  key: string;
  set: boolean;
  required: boolean;
  description: string | null;
  keptFor?: string;
  agents?: string[];
}

export interface PolicyValue {
  key: string;
  value: unknown;
  source: "manifest" | "policy" | "modhost.toml";
  hidden?: unknown;
}

export interface Contribution {
  title: string;
  description: string | null;
  panes: { title: string; description: string | null; capability: string }[];
}

export interface Agent {
  id: string;
  createdAt: string;
  grants: Grant[];
  skills: string[];
  callsPerMinute?: number;
  modCallsPerMinute?: Record<string, number>;
  /** Only a person who signs in through the identity provider has these. */
  groups?: string[];
}

export interface Grant {
  mod: string;
  tools: string[] | null;
  ask?: boolean;
  askedTools?: string[];
  pinned?: boolean;
}

export interface OperatorToken {
  name: string;
  role: string;
  createdAt: string;
  expiresAt: string | null;
}

export interface Check {
  name: string;
  verdict: string;
  detail: string;
  hint: string | null;
}

export interface Point {
  name: string;
  declaration: { mode: string; timeoutMs?: number; onFailure?: string } | null;
  mods: { id: string; state: string; misfits: string[] }[];
}

export interface Approval {
  id: string;
  agent: string;
  mod: string;
  tool: string;
  argumentsText: string;
  expiresAt: string;
}

export interface ToolChange {
  mod: string;
  tool: string;
  isNew: boolean;
  digest: string;
  agent: string | null;
  difference: string;
}

export interface Skill {
  id: string;
  description: string;
  source: string;
  mod: string | null;
  label: string | null;
  userInvocable: boolean;
  modelInvocable: boolean;
  shadowed: boolean;
}

export interface AuditEntry {
  time: string;
  actor: string;
  action: string;
  agent: string | null;
  mod: string | null;
  subject: string | null;
  outcome: string;
  durationMs: number;
  requestId: string | null;
}

export interface Service {
  name: string;
  /** Only the application's own have these. */
  methods: string[] | null;
  mods: string[];
}

export interface Job {
  mod: string;
  id: string;
  name: string | null;
  cron: string | null;
  timezone: string | null;
  everyMs: number | null;
  at: string | null;
  enabled: boolean;
  paused: boolean;
  nextRunAt: string | null;
  lastRun: Run | null;
  /** The console adds this. */
  isModDisabled: boolean;
}

export interface Run {
  id: string;
  status: string;
  manual: boolean;
  attempts: number;
  scheduledAt: string;
  startedAt: string | null;
  endedAt: string | null;
  error: string | null;
  result: unknown;
}

export interface Prompt {
  id: string;
  mod: string;
  jobId: string;
  agentId: string;
  prompt: string;
  scheduledAt: string;
}

export interface Connection {
  id: string;
  adapter: string;
  url: string;
  models: string[];
  contextTokens: number | null;
  default: boolean;
  hasKey: boolean;
}

export interface Spending {
  mod: string;
  day: string;
  connection: string;
  model: string;
  requests: number;
  inputTokens: number;
  outputTokens: number;
}

export interface Delivery {
  mod: string;
  id: string;
  name: string;
  time: string;
  attempts: number;
  /** Absent once it has failed for good. */
  nextAttemptAt: string | null;
  /** The console adds this. */
  isModDisabled: boolean;
  error: string | null;
}

export interface Hooks extends Record<"passed" | "warned" | "blocked" | "failed", number> {
  mod: string;
  before: { timeoutMs: number; onFailure: string } | null;
  after: Hooks["before"];
  paused: boolean;
}

export interface Conversation {
  agentId: string;
  sessionId: string;
  title: string | null;
  messageCount: number;
  updatedAt: string;
}

export interface Message {
  id: string;
  role: string;
  content: string;
  time: string;
}

/** The first message to a slot's frame. It comes with the port that all others use. */
export interface SlotStart extends Theme {
  modId: string;
  slot: string;
  /** The URL of its module. */
  entry: string;
  /** The URL of its routes, with a final slash. */
  routes: string;
  runtimeScope: string;
  /** In the console. */
  date?: string;
  agents?: { id: string; name: string; enabled: boolean }[];
  /** In an application's page. */
  context?: unknown;
}

export interface Theme {
  theme: string;
  /** Values of CSS properties. An empty one leaves the frame's own. */
  styles?: Record<string, string>;
}

/** One mod's part of a slot in an application's page. */
export interface Panel {
  mod: string;
  title: string;
  entry: string;
  key: string;
  viewer: string;
}
