import type { RegistryName } from './targets.js';

/** docs/network.md explains each. */
export type BlockReason =
  | 'not_allowed'
  | 'read_only'
  | 'private_address'
  | 'forbidden_address'
  | 'name_mismatch'
  | 'budget_exceeded'
  | 'request_limit'
  | 'revoked'
  | 'write_in_doubt'
  | 'only_capabilities'
  | 'content_withheld'
  | 'package_denied'
  | 'package_too_new'
  | 'install_script'
  | 'hash_mismatch';

export interface FetchedPackage {
  registry: RegistryName;
  name: string;
  version: string;
  file: string;
  /** Hex digests of the bytes that were served, by Node's name for the algorithm. */
  hashes: Record<string, string>;
  cached: boolean;
}

/** One request through the proxy. For TLS that the proxy left closed, one connection. */
export interface EgressEvent {
  at: string;
  by: 'workspace' | 'action' | 'probe';
  method: string;
  host: string;
  /** Without its query, which often carries a token. */
  url: string;
  /** The target or registry that it was for. */
  target?: string;
  /** The narrowest short rule that allows it. Absent when none can. */
  rule?: string;
  /** Set once it is let through as a write. TLS that was left closed counts as one. */
  writes?: true;
  status?: number;
  /** Set for a write from a sandbox that got no clear answer. */
  answerLost?: true;
  /** Where it was sent. */
  address?: string;
  sentBytes: number;
  receivedBytes: number;
  /** Absent while it is open, and when the worker died first. */
  durationMs?: number;
  blocked?: BlockReason;
  /** Why it was blocked, or why it failed. */
  detail?: string;
  /** Whether a secret was taken out of the answer. */
  redacted?: true;
  package?: FetchedPackage;
  warnings?: string[];
}

export interface Block {
  host: string;
  reason: BlockReason;
  /** The rule that would allow it. */
  allow?: string;
  detail?: string;
  count: number;
}

export function blocksIn(events: EgressEvent[]): Block[] {
  const blocks = new Map<string, Block>();
  for (const { host, blocked: reason, rule: allow, detail } of events) {
    if (!reason) continue;
    const key = JSON.stringify([host, reason, allow, detail]);
    blocks.set(key, { host, reason, allow, detail, count: (blocks.get(key)?.count ?? 0) + 1 });
  }
  return [...blocks.values()];
}

/** Failures come first, since a long list is cut from its end. */
export function warningsIn(events: EgressEvent[]): string[] {
  const failures = events.flatMap(({ host, blocked, detail }) =>
    detail && !blocked ? [`${host}: ${detail}`] : [],
  );
  const masked = events.flatMap(({ url, redacted }) =>
    redacted ? [`The answer from ${url} was masked: a secret in it was replaced with *.`] : [],
  );
  return [...new Set([...failures, ...masked, ...events.flatMap(({ warnings = [] }) => warnings)])];
}

/** The shortest allowlist for a trace, with what was blocked apart: a workload may have meant harm by it. */
export function suggestRules(events: EgressEvent[]): { used: string[]; blocked: string[] } {
  const rulesOf = (some: EgressEvent[]): Set<string> => new Set(some.flatMap(({ rule }) => rule ?? []));
  const widerThan = (rule: string): string[] => [rule.replace(/^GET |:read$/, ''), `${rule}:scripts`];
  const needed = (rules: Set<string>, beside: Set<string>): string[] =>
    [...rules].filter((rule) => !widerThan(rule).some((wider) => wider !== rule && beside.has(wider))).sort();
  const used = rulesOf(events.filter(({ blocked }) => !blocked));
  const all = rulesOf(events);
  return { used: needed(used, used), blocked: needed(all, all).filter((rule) => !used.has(rule)) };
}
