import { actorOf, type Caller } from '../stores/ledger/access/tokens.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { FINISHED, IN_DOUBT, isIn } from '../stores/ledger/operations/states.js';
import type { GatewayDependencies } from './dependencies.js';
import type { Engine } from './engine.js';

/**
 * Tells the operation's workflow about a cancel that the ledger has recorded. If that workflow is closed, or
 * the outcome is in doubt, this starts or wakes the reconciliation workflow, which then handles the cancel.
 */
export async function signalCancel(engine: Engine, operation: Operation): Promise<void> {
  const isDelivered = isIn(operation, FINISHED) || (await engine.cancel(operation.workflowId));
  if (!isDelivered || isIn(operation, IN_DOUBT)) await engine.reconcile(operation);
}

/** Revokes a ticket, and cancels and returns the operations that run under it. */
export async function revokeTicket(
  { ledger, engine }: GatewayDependencies,
  caller: Caller,
  ticketId: string,
  tenant = caller.tenant,
): Promise<Operation[]> {
  const cancelled = await ledger.revocations.add(tenant, ticketId, actorOf(caller));
  for (const operation of cancelled) await signalCancel(engine, operation);
  return cancelled;
}
