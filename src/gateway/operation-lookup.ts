import { operationLink } from '../shared/console-links.js';
import { WritError } from '../shared/errors.js';
import { fitObservation } from '../shared/fit-observation.js';
import type { Observation } from '../shared/observation.js';
import type { WaitOptions } from '../stores/ledger/database/changes.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { Operations } from '../stores/ledger/operations/operations.js';
import { IN_DOUBT, isIn } from '../stores/ledger/operations/states.js';
import { observe } from '../stores/ledger/operations/views.js';
import type { ApiContext } from './context.js';

/** Finds an operation in the caller's tenant, or throws `not_found`. */
export async function requireOperation(context: ApiContext, id: string): Promise<Operation> {
  const { tenant } = context.var.caller;
  const operation = await context.var.services.ledger.operations.find(tenant, id);
  if (operation) return operation;
  throw new WritError('not_found', `Tenant ${tenant} has no operation ${id}. Check the id and the tenant.`);
}

/**
 * The operation that now owns the given operation's background process.
 * The two differ only after a resume from memory.
 */
export async function processOwnerOf(context: ApiContext, operation: Operation): Promise<Operation> {
  return (await context.var.services.ledger.carriedProcesses.latestIn(operation)) ?? operation;
}

/** The Observation, with the background process as `owner` has it. */
export function withProcessOf(
  { operationId, backgroundProcess }: Operation,
  observation: Observation,
): Observation {
  if (!backgroundProcess || operationId === observation.operationId) return observation;
  return fitObservation({
    ...observation,
    background: { ...backgroundProcess.report, continuedAs: operationId },
  });
}

/** Adds the console link to an `unknown` Observation. The link is not stored, since `gateway.url` may change. */
export function withLink(context: ApiContext, observation: Observation): Observation {
  if (observation.status !== 'unknown') return observation;
  const { services, caller } = context.var;
  const consoleUrl = operationLink(services.url, caller.tenant, observation.operationId);
  return fitObservation({ ...observation, consoleUrl });
}

/**
 * Waits until the operation stops running or the wait times out, and returns its Observation. If
 * `checkedSince` is given and the outcome is in doubt, also waits until reconciliation has checked the
 * outcome at or after that time.
 */
export async function awaitOutcome(
  operations: Operations,
  key: string,
  wait: WaitOptions,
  checkedSince?: string,
): Promise<Observation> {
  const wasChecked = ({ lookedAt }: { lookedAt?: string }): boolean =>
    !checkedSince || (lookedAt !== undefined && lookedAt >= checkedSince);
  const isSettled = (operation: Operation): boolean =>
    operation.status !== 'running' && (!isIn(operation, IN_DOUBT) || wasChecked(operation.recovery));
  const deadline = Date.now() + (wait.timeoutMs ?? Number.POSITIVE_INFINITY);
  await operations.watchStatus(key, ({ status }) => status !== 'running', wait);
  return observe(await operations.watch(key, isSettled, { ...wait, timeoutMs: deadline - Date.now() }));
}
