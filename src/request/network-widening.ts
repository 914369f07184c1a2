import { WritError } from '../shared/errors.js';
import type { Json, JsonObject } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import type { Grant } from '../shared/ticket.js';
import type { ExecutionRequest } from './request.js';

/** Network rules that an `allow` operation added to a running environment. */
export interface Widening {
  operationId: string;
  /** Revoking this ticket withdraws the rules. */
  ticketId: string;
  /** What the ticket granted. */
  grant: Grant;
  rules: string[];
}

/** `environment.network` as a caller writes it. */
type WrittenNetwork = JsonObject & { mode?: string; allow?: string[] };

/** Adds the widenings' rules to an `environment.network` that has not been parsed yet. */
export function widenedNetwork(
  written: Json | undefined,
  widenings: Pick<Widening, 'rules'>[],
): Json | undefined {
  if (widenings.length === 0) return written;
  const network = (written ?? {}) as WrittenNetwork;
  return {
    ...network,
    mode: network.mode === 'audited' ? 'audited' : 'allowlist',
    allow: [...new Set([...(network.allow ?? []), ...widenings.flatMap(({ rules }) => rules)])],
  };
}

/** Throws if the widenings would give an environment more rules than a request may have. */
export function assertRulesFit(written: Json | undefined, widenings: Pick<Widening, 'rules'>[]): void {
  const own = (written as WrittenNetwork | undefined)?.allow ?? [];
  if (widenings.reduce((count, { rules }) => count + rules.length, own.length) > limits.networkRules)
    throw new WritError(
      'invalid_request',
      `An environment may have ${limits.networkRules} network rules. Use fewer and wider rules, such as *.example.com.`,
    );
}

/**
 * Whether a process that this request started gets the rules that are added to its environment later. An action
 * that asked for a narrower network keeps that network.
 */
export function followsWidenings({
  actionType,
  binding,
}: Pick<ExecutionRequest, 'actionType' | 'binding'>): boolean {
  if (actionType === 'environment') return !binding?.keepsNetwork;
  return actionType === 'shell' && binding?.inheritsNetwork === true;
}
