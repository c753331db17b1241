// What the console gives a page, and what the mod's routes answer.

export type Api = (path: string, init?: RequestInit) => Promise<any>;
export type Confirm = (question: {
  title: string;
  message: string;
  confirmLabel: string;
  tone?: string;
}) => Promise<boolean>;

export type Kind = "playbook" | "signal" | "rule" | "strategy" | "avoid";

export interface Memory {
  id: string;
  kind: Kind;
  title: string;
  confidence: number;
  stale: boolean;
  updated: string;
  scope: Record<string, string>;
  error: string;
  cause: string;
  fix: string;
  verification: string;
  notes: string;
}

export interface Run {
  run: string;
  agent: string | null;
  task: string;
  started: string;
  updated: string;
  calls: number;
  failures: number;
  warned: number;
  blocked: number;
  lastBlocked: string | null;
  verified: boolean;
}

export type Counts = Record<"searches" | "hits" | "warned" | "blocked" | "runs", number>;

export interface Usage {
  folder: string;
  memories: Record<Kind, number>;
  totals: Counts;
  days: (Counts & { day: string })[];
  invalid: { file: string; reason: string }[];
}

export interface Pruning {
  stale: string[];
  archived: string[];
  ledgers: number;
}
