import { WritError } from '../shared/errors.js';
import type { Observation } from '../shared/observation.js';
import type { WaitOptions } from '../stores/ledger/database/changes.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { Operations } from '../stores/ledger/operations/operations.js';
import { observe } from '../stores/ledger/operations/views.js';
import type { ApiContext } from './context.js';

/** The operation of that id, within the caller's tenant. */
export async function namedOperation(context: ApiContext, id: string): Promise<Operation> {
  const { tenant } = context.var.caller;
  const operation = await context.var.services.ledger.operations.find(tenant, id);
  if (operation) return operation;
  throw new WritError('not_found', `Tenant ${tenant} has no operation ${id}. Check the id and the tenant.`);
}

/** Waits until it is no longer running. With `lookedSince`, `unknown` counts only after a look begun since then. */
export async function outcomeOf(
  operations: Operations,
  key: string,
  wait: WaitOptions,
  lookedSince = '',
): Promise<Observation> {
  const isSettled = ({ status, doubtedAt, recovery }: Operation): boolean =>
    status !== 'running' && (!doubtedAt || (recovery?.lookedAt ?? '') >= lookedSince);
  const deadline = Date.now() + (wait.timeoutMs ?? Number.POSITIVE_INFINITY);
  await operations.glance(key, ({ status }) => status !== 'running', wait);
  return observe(await operations.watch(key, isSettled, { ...wait, timeoutMs: deadline - Date.now() }));
}
