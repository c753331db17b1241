// The types of a JavaScript mod for modhost.

/** What the mod's `server` file exports as `activate`. */
export type Activate = (context: Context) => Cleanup | void | Promise<Cleanup | void>;

/** Awaited when the mod stops. It may still use settings, secrets and the logger. */
export type Cleanup = (() => unknown) | { close(): unknown };

/** Every method works when destructured. Register every handler before `activate` ends. */
export interface Context extends HostServices {
  readonly id: string;
  /** Where the mod's routes are served. */
  readonly baseUrl: string;
  /** The mod's own origin, where its pages have scripts and cookies. It is `null` without `permissions.site`. */
  readonly siteUrl: string | null;
  readonly logger: Logger;
  readonly tracing: Tracing;
  readonly settings: Settings;
  readonly secrets: Secrets;
  readonly storage: Storage;
  /**
   * The keys and secrets of the user whose call is being served. They go when the application erases the user. A request
   * fails with the `code` `no_user` if the caller is no user, and with `call_ended` outside the call.
   */
  readonly user: { readonly storage: Storage; readonly secrets: Secrets };
  readonly mods: Mods;
  /** The manifest's `extends` must name the same points. */
  readonly points: { extend<Input = any>(name: string, handler: PointHandler<Input>, options?: PointOptions): void };
  readonly api: Api;
  readonly sockets: Sockets;
  readonly tools: { register<Arguments = any>(tool: Tool<Arguments>): void };
  readonly diagnostics: { register(source: Diagnostics): void };
}

/**
 * Returns an output, or nothing to pass. In a chain, a change to `input` counts only if it is returned. It may be called
 * again after a crash, so it should change nothing else.
 */
export type PointHandler<Input = any> = (input: Input, call: PointCall) => unknown;

export interface PointCall {
  readonly caller: Caller;
  readonly signal: AbortSignal;
  /** Throws, and so rejects the input with words for the user. Any error with a `statusCode` from 400 to 499 does. */
  readonly reject: (reason: string) => never;
}

/** What the mod expects. It is refused at install if the application's point differs. */
export interface PointOptions {
  mode?: "chain" | "first" | "all";
  inputSchema?: object;
  outputSchema?: object;
}

/** The mods in `permissions.mods`. In a handler they see this call's caller, and anywhere else this mod. */
export interface Mods {
  /** Resolves to the tool's value. A refusal is an error with a `code`. A `transactional` handler may only read. */
  call<Value = any>(mod: string, tool: string, args?: object, options?: CallOptions): Promise<Value>;
}

export type Logger = Readonly<Record<"debug" | "info" | "warn" | "error", (...parts: unknown[]) => void>>;

/** The mod's part in the trace of the call that it is serving. */
export interface Tracing {
  /** The W3C header for a request to another service, or `null` unless the host traces. */
  traceparent(): string | null;
  /** Runs `work` as a span, which fails if it throws. It runs just the same when the host does not trace. */
  span<Result>(
    name: string,
    work: () => Result | Promise<Result>,
    attributes?: Record<string, string | number | boolean>,
  ): Promise<Result>;
}

export interface Settings {
  /** The stored value, even `null`; else the manifest's default; else `fallback`, which is `null` unless given. */
  get<Value = any>(name: string, fallback?: Value): Promise<Value>;
  /** Resolves to `value`, once it is on disk as JSON. `undefined` deletes it. */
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

/**
 * The mod's ordered key-value store. In a `transactional` handler it is part of the call's transaction. Elsewhere each
 * write is on disk when it resolves. A refusal is an error with a `code`, such as `conflict`.
 */
export interface Storage {
  get<Value = any>(key: string): Promise<Value | undefined>;
  entry<Value = any>(key: string): Promise<{ value: Value; version: number } | null>;
  put(key: string, value: unknown, options?: PutOptions): Promise<void>;
  delete(key: string): Promise<void>;
  /** All of the changes are made, or none. */
  write(changes: StorageChange[]): Promise<void>;
  list<Value = any>(listing?: Listing): Promise<Page<StorageEntry<Value>>>;
  collection<Value = any>(name: string): Collection<Value>;
  /** Counts from 1, for each name. Only in a `transactional` handler. */
  nextId(name: string): Promise<number>;
}

/** The records that are stored under `NAME/KEY`. A number is written with leading zeros, so that numbers are in order. */
export interface Collection<Value = any> {
  get(key: string | number): Promise<Value | undefined>;
  put(key: string | number, value: Value, options?: PutOptions): Promise<void>;
  delete(key: string | number): Promise<void>;
  list(listing?: Listing): Promise<Page<StorageEntry<Value>>>;
  all(): Promise<Value[]>;
  /** The record's key in the storage, for `write`. */
  keyOf(key: string | number): string;
}

/** `ifVersion: null` expects no value. */
export type PutOptions = { ttlMs?: number; ifVersion?: number | null };
export type StorageChange = { key: string; value?: unknown; delete?: boolean } & PutOptions;
export type StorageEntry<Value> = { key: string; value: Value; version: number };
/** A page holds 100 by default, and 1,000 at most. It may be short, and still have a `nextCursor`. */
export type Listing = { prefix?: string; reverse?: boolean; limit?: number; cursor?: string | null };

export interface Transactional {
  /**
   * The call's writes to `storage`, and the jobs that it sets, commit together when it succeeds. The handler may run
   * again after a crash or a conflict, so any other effect belongs in a job.
   */
  transactional?: boolean;
}

export interface Api extends Readonly<Record<"get" | "post" | "put" | "patch" | "delete", AddRoute>> {
  /** Gives the handler every request at `prefix` and below that no route takes. Its URL lacks the prefix. */
  mount(prefix: string, application: FetchHandler | { fetch: FetchHandler }, options?: MountOptions): void;
  /** A body for a route to return. The host holds the response as an event stream of what is published to the topics. */
  topics(topics: readonly string[]): object;
  /** A response with the file, which heeds `Range`, `If-Range` and `If-None-Match`. Without the file, it rejects with 404. */
  file(request: Pick<RouteRequest, "headers">, path: string, contentType?: string): Promise<Envelope>;
}

/** `path` is below `/api/mods/<id>`, with parameters as `:name`. The first route registered that matches wins. */
export type AddRoute = (path: string, handler: RouteHandler, options?: RouteOptions) => void;

export interface EndpointOptions {
  /** Who may call it besides the operator. `public` needs `permissions.publicRoutes`. */
  access?: "operator" | "agent" | "user" | "public";
  /** In place of the manifest's `timeouts.callMs`. For a body that is streamed, it starts again with each part. */
  timeoutMs?: number;
}

export interface MountOptions extends EndpointOptions {
  /** In place of the host's `limits.body_bytes`. A longer body gets 413. */
  maxBodyBytes?: number;
}

export interface RouteOptions extends MountOptions, Transactional {
  /** The host may deliver the call again after a crash. By default, only a `GET` is. */
  idempotent?: boolean;
  /** The request's `body` is an {@link Upload}. Such a route cannot be `transactional`. */
  streamBody?: boolean;
}

/** A body as it arrives, which can be read once. One that breaks off is an error, and never an end. Parts are `Buffer`s. */
export interface Upload extends AsyncIterable<Uint8Array> {
  /** `null` unless the client has announced it. */
  readonly length: number | null;
  stream(): ReadableStream<Uint8Array>;
  /** Resolves to the length. The file appears only once it is whole and on disk. */
  save(path: string): Promise<number>;
  /** Holds the whole body in memory. */
  bytes(): Promise<Uint8Array>;
  /** Holds the whole body in memory. It rejects with 400 if that is no form. */
  formData(): Promise<FormData>;
}

/** Both bodies are streamed. */
export type FetchHandler = (request: Request, call: FetchCall) => Response | Promise<Response>;
/** Hono has it as `c.env`. `signal` aborts when the call times out or its caller leaves. */
export type FetchCall = Readonly<{ caller: Caller; signal: AbortSignal }>;

/**
 * The host holds each WebSocket, so a client stays connected while the mod restarts. `publish`, `send` and `close` reach
 * clients on every replica and host, and wait for none. In a `transactional` handler they take effect with the commit.
 */
export interface Sockets {
  /** `path` is written as a route's. The most specific path that matches wins. */
  handle<State = any>(path: string, handlers: SocketHandlers<State>, options?: SocketOptions): void;
  /** Sends a string, or any other value but bytes as JSON, to every client and event stream that has the topic. */
  publish(topic: string, message: unknown): Promise<void>;
  /** Sends a string as text, bytes as they are, and any other value as JSON. A client that has gone is no error. */
  send(clientId: string, message: unknown): Promise<void>;
  /** `code` is 1000, or from 4000 to 4999. */
  close(clientId: string, code?: number, reason?: string): Promise<void>;
}

export interface SocketOptions extends EndpointOptions, Transactional {
  /** The host may deliver a message again after a crash. If it may not, it closes the socket with 1011. */
  idempotent?: boolean;
}

/** What `open` or `message` returns goes to the client as by `send`, unless it is `undefined` or `null`. */
export interface SocketHandlers<State = any> {
  /** An error refuses the client, as in a route. */
  open?(client: Client<State>, handshake: Handshake): unknown;
  /**
   * Gets one client's messages one at a time, in order. Bytes are a `Buffer`. An error with a `statusCode` from 400 to 499
   * closes the socket with 4000 plus that, and any other with 1011.
   */
  message?(client: Client<State>, message: string | Uint8Array): unknown;
  /** `code` is 1006 if the connection broke. */
  close?(client: Client<State>, code: number): unknown;
}

/** What a handler changes here takes effect if the handler succeeds. */
export interface Client<State = any> {
  /** Names this connection to {@link Sockets}, from any instance and any host. */
  readonly id: string;
  readonly path: string;
  readonly params: Record<string, string>;
  readonly caller: Caller;
  /** Aborts when the handler's call times out or is cancelled. */
  readonly signal: AbortSignal;
  /** Up to 16 KiB of JSON that the host keeps for this connection. It is `null` until a handler sets it. */
  state: State;
  /** Replaces its topics, of which it may have 64. */
  subscribe(topics: readonly string[]): void;
}

export interface Handshake extends Pick<RouteRequest, "query" | "headers"> {
  readonly searchParams: URLSearchParams;
  /** The subprotocols that the client offers. */
  readonly protocols: string[];
  chooseProtocol(name: string): void;
}

/**
 * Returns a `Response`, an {@link Envelope}, a {@link RawBody}, or any other value as JSON. A thrown error's
 * `statusCode`, from 400 to 599, is the status.
 */
export type RouteHandler = (request: RouteRequest, call: RouteCall) => unknown;

export interface RouteRequest {
  /** `authenticated` is true for the operator alone. */
  auth: Readonly<{ enabled: boolean; authenticated: boolean }>;
  /**
   * Parsed JSON that nothing has checked: `{}` when it is empty, and `null` for `GET`. A long integer is a `BigInt`.
   * With `streamBody`, it is an {@link Upload}.
   */
  body: any;
  /** Of a repeated name, the last value. The call's `searchParams` has them all. */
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
  readonly caller: Caller;
  readonly searchParams: URLSearchParams;
}

/** `kind` is `operator`, `agent`, `user`, `application`, `mod`, `scheduler` or `anonymous`. Trust no other. */
export type Caller = Readonly<{
  kind: string;
  id?: string;
  session?: string;
  claims?: Record<string, unknown>;
  /** The mods that have passed the call on, in order. */
  via?: string[];
}>;

/** A returned object with no other keys than these. With any other, or a `status` that is none of HTTP's, it is data. */
export interface Envelope {
  status?: number;
  /** A list of pairs needs a `status` beside it. */
  headers?: Record<string, HeaderValue | HeaderValue[]> | Iterable<[string, HeaderValue]>;
  /**
   * A {@link RawBody} is sent as it is, and so is a string if `headers` has a `content-type`. Any other value is sent
   * as JSON. Without it, `{ok: true}` is, unless the `content-type` is not JSON's.
   */
  body?: unknown;
}

export type HeaderValue = string | number | Date | URL | null | undefined;

/** A `Buffer`, a `ReadableStream`, a Node stream and an async generator are among these. */
export type RawBody =
  | ArrayBuffer
  | ArrayBufferView
  | Blob
  | FormData
  | URLSearchParams
  | AsyncIterable<string | Uint8Array>;

export interface Tool<Arguments = any> extends Transactional {
  /** 1 to 128 letters, digits, `.`, `_` and `-`. */
  name: string;
  description: string;
  /** JSON Schema, draft-07 unless `$schema` names another. The host checks the arguments against it. */
  inputSchema: { type: "object"; [keyword: string]: unknown };
  /** Returns any JSON. The caller sees a thrown error's message only if its `statusCode` is from 400 to 499. */
  handler: (args: Arguments, caller: ToolCaller) => unknown;
  /** Every agent may call a `mod-authorized` tool if the mod has `permissions.ungrantedTools`. If not, it needs a grant. */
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
  readonly caller: Caller;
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

/** Each needs its name in `permissions.services`; `jobs` needs `scheduler`. A refusal is a {@link ServiceError}. */
export interface HostServices {
  readonly agents: { list(options?: CallOptions): Promise<{ id: string; name: string; enabled: boolean }[]> };
  readonly operator: {
    displayIdentity(options?: CallOptions): Promise<{ id: string; name: string | null }>;
    timezone(options?: CallOptions): Promise<{ timezone: string }>;
  };
  readonly conversations: Conversations;
  readonly models: Models;
  readonly scheduler: Scheduler;
  readonly jobs: Jobs;
  /** A last `*` in `name` stands for any rest. The first subscription that matches gets the event. */
  readonly events: { on<Payload = any>(name: string, handler: Listener<Payload>, options?: TransactionalOptions): void };
  /** One of each, for every agent's call to any mod's tool. */
  readonly hooks: {
    beforeTool(handler: Hook<ToolUse>, options?: HookOptions): void;
    afterTool(handler: Hook<ToolUse & ToolOutcome>, options?: ListenerOptions): void;
  };
  /** The embedding application's own, each under the permission of its name. */
  readonly services: {
    call<Output = any>(name: string, verb: string, input?: unknown, options?: CallOptions): Promise<Output>;
  };
}

/** Its message is its code, and its `cause` says more. The message of `permission_denied` also names the permission. */
export type ServiceError = Error & { code: string };
/** A request also stops with the call whose handler made it. Either way it rejects with `mod_capability_cancelled`. */
export type CallOptions = { signal?: AbortSignal };
/** A page holds 50 by default, and 100 at most. */
export type Paging = { limit?: number; cursor?: string | null };
export type Page<Item> = { items: Item[]; nextCursor: string | null };
/** A filtered page may be short or empty, and still have more after it. */
export type More = { hasMore: boolean; nextCursor: string | null };

export interface Conversations {
  /** The latest first. */
  list(
    which?: { agentId?: string; since?: string } & Paging,
    options?: CallOptions,
  ): Promise<{ conversations: Conversation[] } & More>;
  /** The newest first, at most 256,000 bytes a page. `before` is the last page's `nextCursor`. */
  read(
    which: { agentId: string; sessionId: string; limit?: number; before?: string | null; from?: string; to?: string },
    options?: CallOptions,
  ): Promise<{ turns: Turn[]; gaps: never[]; historyStatus: "complete"; historyWarnings: never[] } & More>;
}

/** `id` is the session's. */
export type Conversation = {
  id: string;
  agentId: string;
  archiveTitle: string | null;
  updatedAt: string;
  archived: boolean;
  archiveId: null;
};
export type Turn = { id: string; role: string; content: string; timestamp: string };

export interface Models {
  list(
    options?: CallOptions,
  ): Promise<{ connectionId: string; model: string; provider: string; contextWindow?: number }[]>;
  /**
   * Rejects with the code of a provider's failure. An answer that is not whole rejects with `model_output_incomplete`,
   * and that error has `text` and `incomplete`.
   */
  generateText(request: TextRequest, options?: CallOptions): Promise<{ text: string }>;
  /** These outlive the call that submits them. A key that was submitted before begins nothing new. */
  generations: {
    submit(
      request: TextRequest & { idempotencyKey: string },
      options?: CallOptions,
    ): Promise<{ job: GenerationJob; replayed: boolean }>;
    read(id: string, options?: CallOptions): Promise<GenerationJob>;
  };
  /** A provider's failure does not reject: it is in `error`. */
  generate(request: ModelRequest, options?: CallOptions): Promise<Generation>;
  /** `generate`, which calls `onDelta` with each piece as it is written. */
  stream(request: ModelRequest, onDelta: (delta: Delta) => void, options?: CallOptions): Promise<Generation>;
  /** What the request would send and cost, without sending it. */
  inspect(request: ModelRequest, options?: CallOptions): Promise<Inspection>;
}

export type Effort = "low" | "medium" | "high";
/** Without a connection or a model, the host chooses. */
export type ModelChoice = { connectionId?: string; model?: string; maxTokens?: number; temperature?: number };
export type TextRequest = ModelChoice & { prompt: string; effort?: Effort | "off"; reasoningEffort?: Effort | "off" };
/** One that is not whole has `failed` with `model_output_incomplete`, and keeps its `text`. */
export type GenerationJob = { id: string; status: RunStatus; text: string | null; error: string | null };
export type Delta = { text: string; thoughts: string };
export type Artifact = { mediaType: string; base64: string };
export type ModelToolCall = { id: string; name: string; arguments: any };

export interface ModelRequest extends ModelChoice {
  messages?: ModelMessage[];
  /** A last turn of the user's. */
  prompt?: string;
  tools?: { name: string; description?: string; inputSchema: object }[];
  effort?: Effort;
}

/** To go on after tool calls, add the answer's `text`, `toolCalls` and `native` as `assistant`, then a `tool` turn for each. */
export interface ModelMessage {
  role: "system" | "user" | "assistant" | "tool";
  text?: string;
  images?: Artifact[];
  toolCalls?: ModelToolCall[];
  native?: unknown;
  toolCallId?: string;
  isError?: boolean;
}

export interface Generation extends Delta {
  connection: string;
  model: string;
  toolCalls: ModelToolCall[];
  artifacts: Artifact[];
  usage: Record<"inputTokens" | "outputTokens" | "cachedTokens" | "thoughtTokens", number> & { isEstimate: boolean };
  /** Why it is not whole: `max-tokens`, `refused`, `error` or `other`. */
  incomplete: string | null;
  error: { code: string; message: string; status: number | null; retryAfterMs: number | null } | null;
  native: unknown;
}

export interface Inspection {
  model: { connection: string; model: string; adapter: string; contextTokens: number | null };
  body: unknown;
  inputTokens: number;
  messageTokens: number[];
  toolTokens: number;
  fits: boolean | null;
  budgetLeft: number | null;
}

/** BURROW's jobs: prompts for agents. A run is `waiting` until the embedding application has dealt with it. */
export interface Scheduler {
  create(job: PromptJobInput, options?: CallOptions): Promise<PromptJob>;
  read(id: string, options?: CallOptions): Promise<PromptJob>;
  update(id: string, patch: Partial<PromptJobInput>, options?: CallOptions): Promise<PromptJob>;
  delete(id: string, options?: CallOptions): Promise<PromptJob>;
  trigger(id: string, options?: CallOptions): Promise<Run>;
  list(which?: { enabled?: boolean } & Paging, options?: CallOptions): Promise<{ jobs: PromptJob[] } & More>;
  runs(id: string, paging?: Paging, options?: CallOptions): Promise<{ runs: Run[] } & More>;
}

/** It has `cron`, in the operator's time zone, or `runAt`. `enabled` is false by default. */
export interface PromptJobInput extends Partial<Record<PromptJobText, string | null>> {
  agentId: string;
  prompt: string;
  scheduleKind?: "cron" | "once";
  enabled?: boolean;
}

export type PromptJobText = "name" | "cron" | "runAt" | "sessionId" | "modelConnectionId" | "model";
export interface PromptJob
  extends Record<PromptJobText | "agentId" | "prompt" | "nextRunAt" | "lastRunAt", string | null> {
  id: string;
  ownerModId: string;
  scheduleKind: "cron" | "once";
  enabled: boolean;
}

/** The host's own jobs, which can call a handler of the mod's. */
export interface Jobs {
  /** What `handler` returns is kept with the run. */
  handle<Payload = any>(name: string, handler: Listener<Payload>, options?: TransactionalOptions): void;
  /** Makes or replaces it. An unchanged schedule keeps its next run. */
  set(job: JobSpec, options?: CallOptions): Promise<ScheduledJob>;
  get(id: string, options?: CallOptions): Promise<ScheduledJob>;
  list(paging?: Paging, options?: CallOptions): Promise<Page<ScheduledJob>>;
  delete(id: string, options?: CallOptions): Promise<boolean>;
  trigger(id: string, options?: CallOptions): Promise<Run>;
  runs(id: string, paging?: Paging, options?: CallOptions): Promise<Page<Run>>;
}

/** It has one of `cron`, `everyMs` and `at`. Its `handler` is by default its `id`. */
export interface JobSpec
  extends Partial<Record<"name" | "cron" | "timezone" | "at" | "handler" | "agentId" | "prompt", string | null>> {
  id: string;
  everyMs?: number | null;
  payload?: any;
  enabled?: boolean;
  retries?: number;
  retryDelayMs?: number;
  missed?: "run-once" | "skip";
}

export type ScheduledJob = Required<JobSpec> & { paused: boolean; nextRunAt: string | null; lastRun: Run | null };
export type RunStatus = "queued" | "running" | "waiting" | "succeeded" | "failed" | "interrupted" | "skipped";
export interface Run extends Record<"startedAt" | "endedAt" | "error", string | null> {
  id: string;
  jobId: string;
  status: RunStatus;
  manual: boolean;
  attempts: number;
  scheduledAt: string;
  result: any;
}

/** An error fails the attempt. The same run or event can come again, with the same `id`. */
export type Listener<Payload = any> = (payload: Payload, delivery: Delivery & { signal: AbortSignal }) => unknown;
/** `name` is the job's id or the event's name, and `time` is when it was due or emitted. */
export type Delivery = Readonly<{ id: string; name: string; attempt: number; time: string }>;
export type ListenerOptions = { timeoutMs?: number };
export type TransactionalOptions = ListenerOptions & Transactional;

/** To return nothing passes. After the call, `block` counts as `warn`. */
export type Hook<Use> = (use: Use, call: { signal: AbortSignal }) => Verdict | void | Promise<Verdict | void>;
export type Verdict = { decision: "pass" } | { decision: "warn" | "block"; message: string };
/** `timeoutMs` is 1000 by default, and 5000 at most. By default a hook that fails or is late passes the call. */
export type HookOptions = ListenerOptions & { onFailure?: "pass" | "block" };
export type ToolUse = Readonly<{
  mod: string;
  tool: string;
  arguments: any;
  agentId: string | null;
  sessionId: string | null;
}>;
/** `outcome` is `{json}`, an MCP result or `{error: {code, message}}`, and `text` is its text. */
export type ToolOutcome = Readonly<{ failed: boolean; text: string; outcome: any }>;
