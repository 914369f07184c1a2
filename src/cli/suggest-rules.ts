import type { EgressEvent } from '../shared/network/events.js';

/**
 * The shortest allowlist that covers an operation's network requests. For example, `forge:read` is dropped if
 * `forge` is needed too. Rules for blocked requests are listed separately, since those may be malicious.
 */
export function suggestRules(events: EgressEvent[]): { used: string[]; blocked: string[] } {
  const rulesOf = (some: EgressEvent[]): Set<string> => new Set(some.flatMap(({ rule }) => rule ?? []));
  const widerThan = (rule: string): string[] => [
    rule.replace(/^GET |:read$/, ''),
    rule.replace(/^GET (.*)/, '$1:read'),
    `${rule}:scripts`,
  ];
  const withoutCoveredRules = (rules: Set<string>, otherRules: Set<string>): string[] =>
    [...rules]
      .filter((rule) => !widerThan(rule).some((wider) => wider !== rule && otherRules.has(wider)))
      .sort();
  const used = rulesOf(events.filter(({ blocked }) => !blocked));
  const all = rulesOf(events);
  return {
    used: withoutCoveredRules(used, used),
    blocked: withoutCoveredRules(all, all).filter((rule) => !used.has(rule)),
  };
}
