import type { Json, JsonObject } from '../shared/json.js';
import { parseRule } from '../shared/network/rule.js';
import { type Environment, environmentSchema } from './environment.js';
import { findWidening } from './network-narrowing.js';

type Network = Environment['network'];

const rulesOf = (written: Json | undefined): string[] => (written as { allow?: string[] })?.allow ?? [];

function coveredBy(network: Network, rules: string[]): string[] {
  return rules.filter(
    (rule) => !findWidening({ mode: 'allowlist', readOnly: true, allow: [parseRule(rule)] }, network),
  );
}

/**
 * A network that allows only what both of these allow. All three are `environment.network` as a caller writes it. Two
 * rules that only overlap, with neither covering the other, allow nothing.
 */
export function intersectNetworks(first: Json | undefined, second: Json | undefined): JsonObject {
  const one = environmentSchema.shape.network.parse(first);
  const other = environmentSchema.shape.network.parse(second);
  if (one.mode === 'none' || other.mode === 'none') return { mode: 'none' };
  return {
    mode: one.mode === other.mode ? one.mode : 'allowlist',
    readOnly: one.readOnly || other.readOnly,
    allow: [...new Set([...coveredBy(other, rulesOf(first)), ...coveredBy(one, rulesOf(second))])],
  };
}
