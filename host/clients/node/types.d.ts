/** One of the application's users. Mods keep their data under the id, so no two tenants may share one. */
export interface User {
  id: string;
  claims?: Record<string, unknown>;
}

export interface ServiceCall {
  mod: string;
  /** Whom the mod acts for. The host alone sets it. */
  caller: { kind: string; id?: string; claims?: Record<string, unknown>; via?: string[] };
}

export type Method = (call: ServiceCall, input: any) => unknown;

export interface PointOptions {
  inputSchema?: object;
  /** For a chain, the input's by default. */
  outputSchema?: object;
  /** How long a run waits for each mod. 10,000 by default. */
  timeoutMs?: number;
  onFailure?: "reject" | "skip";
}

/** A run throws a `HostError` if a mod rejects the input or fails. */
export interface Point<Input, Result> {
  run(input: Input, user?: User): Promise<Result>;
}

/** The main fields of a mod's status. `/api/v1/openapi.json` has all of them. */
export interface ModStatus {
  id: string;
  name: string;
  version: string | null;
  enabled: boolean;
  state: string;
  error: string | null;
  pids: number[];
  permissions: Record<string, unknown>;
  extends: Record<string, number>;
  dependsOn: Record<string, string>;
  notes: string[];
}

/** A request that the host has refused, or that has not reached it. The status is then 0. */
export class HostError extends Error {
  status: number;
  code: string;
  /** With the code `rejected`. The reason is for the user. */
  rejection?: { mod: string; reason: string };
}

/** Throw it in a service's method, for the mod to see. Of any other error it sees nothing. */
export class ServiceError extends Error {
  constructor(code: string, message: string);
  code: string;
}

export class Host {
  /** Attaches to the host at this URL, with the operator's token. */
  constructor(url: string, token: string);
  /** Attaches to the host that runs on this root. */
  static attach(root: string): Host;
  /** Starts a host on this root. If one runs there already, as after a crash of the application, it attaches. */
  static start(root: string, options?: { listen?: string; program?: string }): Promise<Host>;
  readonly url: string;
  /** Stops the host if this has started it, and then the services. */
  close(): Promise<void>;

  /** Declares a point whose mods each pass, replace or reject the value. */
  chain<Value = any>(name: string, options?: PointOptions): Promise<Point<Value, Value>>;
  /** Declares a point whose mods are asked until one gives an output. */
  first<Input = any, Output = any>(name: string, options?: PointOptions): Promise<Point<Input, Output | null>>;
  /** Declares a point whose mods are all asked at once. */
  all<Input = any, Output = any>(
    name: string,
    options?: PointOptions,
  ): Promise<Point<Input, { mod: string; output: Output }[]>>;
  /** Offers mods a service, on a loopback port of its own. */
  serve(name: string, methods: Record<string, Method>, options?: { port?: number }): Promise<void>;
  /** The tool's value, or the whole result of an MCP server's. With no user, the caller is the operator. */
  callTool<Value = any>(mod: string, tool: string, args?: object, user?: User): Promise<Value>;
  /** A bearer token for the user's calls to mods' routes, and for `<modhost-slot token>`. */
  userToken(user: User, ttlMs: number): Promise<string>;
  /** Resolves to the mods that had anything of theirs. */
  eraseUser(id: string): Promise<string[]>;
  emit(name: string, payload?: unknown, id?: string): Promise<void>;

  mods(): Promise<ModStatus[]>;
  status(mod: string): Promise<ModStatus>;
  /** The id of each mod whose status may have changed, or `null` when any may have. */
  changes(): AsyncGenerator<string | null>;
  /** Installs or upgrades. A path is absolute, on the host's machine. New permissions throw `new_permissions`. */
  install(source: string, options?: { enable?: boolean; allowNewPermissions?: boolean }): Promise<ModStatus>;
  enable(mod: string): Promise<void>;
  disable(mod: string): Promise<void>;
  rollback(mod: string, options?: { restoreData?: boolean; allowNewPermissions?: boolean }): Promise<void>;
  uninstall(mod: string, options?: { purge?: boolean }): Promise<void>;
  settings(mod: string): Promise<Record<string, any>>;
  setSetting(mod: string, key: string, value: unknown): Promise<void>;
  setSecret(mod: string, key: string, value: string): Promise<void>;
  setPolicy(mod: string, key: string, value: unknown): Promise<void>;
  /** Calls any verb. The path is below `/api/v1/`. */
  request(method: string, path: string, body?: unknown): Promise<any>;
}
