import type { Block, EgressEvent } from '../shared/network/events.js';

/** Groups the requests that the proxy blocked by host and reason, and counts each group. */
export function blocksIn(events: EgressEvent[]): Block[] {
  const blocks = new Map<string, Block>();
  for (const { host, blocked: reason, rule: allow, detail } of events) {
    if (!reason) continue;
    const key = JSON.stringify([host, reason, allow, detail]);
    blocks.set(key, { host, reason, allow, detail, count: (blocks.get(key)?.count ?? 0) + 1 });
  }
  return [...blocks.values()];
}

/**
 * The Observation's warnings about network requests. Failures come first, since a long list is cut from its
 * end.
 */
export function warningsIn(events: EgressEvent[]): string[] {
  const failures = events.flatMap(({ host, blocked, detail }) =>
    detail && !blocked ? [`${host}: ${detail}`] : [],
  );
  const masked = events.flatMap(({ url, redacted }) =>
    redacted ? [`The answer from ${url} was masked: a secret in it was replaced with *.`] : [],
  );
  return [...new Set([...failures, ...masked, ...events.flatMap(({ warnings = [] }) => warnings)])];
}
