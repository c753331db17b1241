// The types of a JavaScript mod for modhost.

/** What the mod's `server` file exports as `activate`. */
export type Activate = (context: Context) => Cleanup | void | Promise<Cleanup | void>;

/** Awaited when the mod stops. It may still use settings, secrets and the logger. */
export type Cleanup = (() => unknown) | { close(): unknown };

/** Every method works when destructured. Register routes, tools and diagnostics before `activate` ends. */
export interface Context {
  readonly id: string;
  readonly logger: Logger;
  readonly settings: Settings;
  readonly secrets: Secrets;
  readonly api: Readonly<Record<"get" | "post" | "put" | "patch" | "delete", AddRoute>>;
  readonly tools: { register<Arguments = any>(tool: Tool<Arguments>): void };
  readonly diagnostics: { register(source: Diagnostics): void };
}

export type Logger = Readonly<Record<"debug" | "info" | "warn" | "error", (...parts: unknown[]) => void>>;

export interface Settings {
  /** The value, else the manifest's default, else `fallback`, which is `null` unless given. */
  get<Value = any>(name: string, fallback?: Value): Promise<Value>;
  /** Resolves to `value`, once it is on disk. */
  set<Value>(name: string, value: Value): Promise<Value>;
  /** Resolves to whether it had a value. */
  delete(name: string): Promise<boolean>;
}

export interface Secrets {
  get(name: string): Promise<string | null>;
  /** `null` or an empty string clears it. */
  set(name: string, value: string | null): Promise<true>;
  has(name: string): Promise<boolean>;
  /** Resolves to whether it had a value. */
  clear(name: string): Promise<boolean>;
}

/** `path` is below `/api/mods/<id>`, with parameters as `:name`. The first route registered that matches wins. */
export type AddRoute = (path: string, handler: RouteHandler, options?: RouteOptions) => void;

export interface RouteOptions {
  /** Who may call it besides the operator. `public` needs `permissions.publicRoutes`. */
  access?: "operator" | "agent" | "user" | "public";
}

/** Returns the JSON body, or an {@link Envelope}. A thrown error's `statusCode`, from 400 to 599, is the status. */
export type RouteHandler = (request: RouteRequest, call: RouteCall) => unknown;

export interface RouteRequest {
  /** `authenticated` is true for the operator alone. */
  auth: Readonly<{ enabled: boolean; authenticated: boolean }>;
  /** Parsed JSON that nothing has checked: `{}` when it is empty, and `null` for `GET`. */
  body: any;
  /** Of a repeated name, the last value. */
  query: Record<string, string | undefined>;
  params: Record<string, string>;
  method: string;
  /** Decoded and with no trailing slash, so the mod's `/` is the empty string. */
  path: string;
  /** By lowercase name. */
  headers: Record<string, string | undefined>;
}

export interface RouteCall {
  /** Aborts when the call times out or its caller leaves. */
  readonly signal: AbortSignal;
  /** `kind` is `operator`, `agent`, `user`, `scheduler` or `anonymous`. Treat any other as unprivileged. */
  readonly caller: Readonly<{ kind: string; id?: string }>;
}

/** Any returned object with one of these keys, unless its `status` is no integer. */
export interface Envelope {
  status?: number;
  headers?: Record<string, string | number | string[] | undefined>;
  /** Sent as JSON. Without it, `{ok: true}` is. */
  body?: unknown;
}

export interface Tool<Arguments = any> {
  /** 1 to 128 letters, digits, `.`, `_` and `-`. */
  name: string;
  description: string;
  /** JSON Schema, draft-07 unless `$schema` names another. The host checks the arguments against it. */
  inputSchema: { type: "object"; [keyword: string]: unknown };
  /** Returns any JSON. The caller sees a thrown error's message only if its `statusCode` is from 400 to 499. */
  handler: (args: Arguments, caller: ToolCaller) => unknown;
  /** Every agent may call a `mod-authorized` tool, which needs `permissions.ungrantedTools`. */
  availability?: "grant-required" | "mod-authorized";
  /** MCP's. After a crash, a read-only or idempotent tool's call is delivered again. */
  annotations?: {
    title?: string;
    readOnlyHint?: boolean;
    idempotentHint?: boolean;
    destructiveHint?: boolean;
    openWorldHint?: boolean;
  };
}

export interface ToolCaller {
  /** `null` unless an agent calls. */
  readonly agentId: string | null;
  readonly sessionId: string | null;
  readonly conversationId: string | null;
  readonly runId: string | null;
  /** Aborts when the call times out or its caller leaves. */
  readonly signal: AbortSignal;
}

/** Shows the mod's background work to the operator, under `/api/mods/<id>/_diagnostics/jobs`. */
export interface Diagnostics {
  /** Gives at most `limit` jobs. */
  listJobs(page: { limit: number; cursor?: string }): JobPage | Promise<JobPage>;
  getJob(id: string): Job | null | undefined | Promise<Job | null | undefined>;
}

export interface JobPage {
  jobs: Job[];
  hasMore: boolean;
  /** Needed with `hasMore`. At most 256 characters. */
  nextCursor?: string | null;
}

/** Only these fields are shown. A label is 1 to 80 letters, digits and `_.:-`, and a time is `toISOString()`'s. */
export interface Job {
  id: string;
  status: string;
  kind?: string;
  phase?: string;
  completeness?: string;
  createdAt?: string;
  updatedAt?: string;
  startedAt?: string;
  finishedAt?: string;
  phaseStartedAt?: string;
  elapsedMs?: number;
  resumable?: boolean;
  progress?: JobProgress;
  collectionStats?: JobProgress;
  /** Milliseconds, by the phase's label. */
  phaseTimings?: Record<string, number>;
}

export interface JobProgress {
  phase?: string;
  completed?: number;
  total?: number;
  messagesRead?: number;
  modelCalls?: number;
  accountsProduced?: number;
}
