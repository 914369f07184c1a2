import type { RegistryName } from './targets.js';

/** docs/network.md explains each reason. */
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

/** One request through the proxy, or one connection for TLS that the proxy did not inspect. */
export interface EgressEvent {
  at: string;
  by: 'workspace' | 'action' | 'probe';
  method: string;
  host: string;
  /** The URL without its query, which often carries a token. */
  url: string;
  /** The target or registry that the request was for. */
  target?: string;
  /** The narrowest simple rule that would allow the request. Absent when no rule can. */
  rule?: string;
  /** Set once the request is allowed as a write. TLS that was not inspected counts as a write. */
  writes?: true;
  status?: number;
  /** Set for a write from a sandbox that got no clear answer. */
  answerLost?: true;
  /** The address that the proxy connected to. */
  address?: string;
  sentBytes: number;
  receivedBytes: number;
  /** Absent while the request is open, and when the worker died before it ended. */
  durationMs?: number;
  blocked?: BlockReason;
  /** Why the request was blocked, or why it failed. */
  detail?: string;
  /** Set when a secret in the answer was masked. */
  redacted?: true;
  package?: FetchedPackage;
  warnings?: string[];
}

export interface Block {
  host: string;
  reason: BlockReason;
  /** The rule that would allow the request. */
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

/**
 * The shortest allowlist that covers the events. Blocked requests are listed apart, since they may be
 * malicious.
 */
export function suggestRules(events: EgressEvent[]): { used: string[]; blocked: string[] } {
  const rulesOf = (some: EgressEvent[]): Set<string> => new Set(some.flatMap(({ rule }) => rule ?? []));
  const widerThan = (rule: string): string[] => [rule.replace(/^GET |:read$/, ''), `${rule}:scripts`];
  const needed = (rules: Set<string>, beside: Set<string>): string[] =>
    [...rules].filter((rule) => !widerThan(rule).some((wider) => wider !== rule && beside.has(wider))).sort();
  const used = rulesOf(events.filter(({ blocked }) => !blocked));
  const all = rulesOf(events);
  return { used: needed(used, used), blocked: needed(all, all).filter((rule) => !used.has(rule)) };
}
