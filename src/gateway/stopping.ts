import { actorOf, type Caller } from '../stores/ledger/access/tokens.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { FINISHED, IN_DOUBT, isIn } from '../stores/ledger/operations/states.js';
import type { GatewayDependencies } from './dependencies.js';
import type { Engine } from './engine.js';

/** Tells an operation's workflow of a cancel that is in the ledger. */
export async function passOnCancel(engine: Engine, operation: Operation): Promise<void> {
  const isHeard = isIn(operation, FINISHED) || (await engine.cancel(operation.workflowId));
  if (!isHeard || isIn(operation, IN_DOUBT)) await engine.reconcile(operation);
}

export async function revokeTicket(
  { ledger, engine }: GatewayDependencies,
  by: Caller,
  ticketId: string,
  tenant = by.tenant,
): Promise<Operation[]> {
  const cancelled = await ledger.revocations.add(tenant, ticketId, actorOf(by));
  for (const operation of cancelled) await passOnCancel(engine, operation);
  return cancelled;
}
