import type { PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { FINISHED, isIn, UNSENT } from '../stores/ledger/operations/states.js';

/**
 * Handles a host that has missed its heartbeats. Puts the operations that have begun nothing irreversible
 * back in the queue, and returns them. The others wait for the host, and give up their slots.
 */
export async function requeueUnsent({ failover }: Ledger, host: string): Promise<Operation[]> {
  const moved: Operation[] = [];
  for (const operation of await failover.unreleasedOn(host)) {
    if (isIn(operation, UNSENT)) {
      if (await failover.requeue(operation)) moved.push(operation);
    } else if (operation.slot) {
      await failover.freeSlot(operation);
    }
  }
  return moved;
}

/** Records what was lost with the host, and passes its operations to other hosts. Safe to repeat. */
export async function giveUpHost(
  ledger: Ledger,
  host: string,
): Promise<{ operations: Operation[]; environments: PersistentEnvironment[] }> {
  const { failover } = ledger;
  const operations = await requeueUnsent(ledger, host);
  const environments: PersistentEnvironment[] = [];
  for (const key of await failover.environmentsLostWith(host)) {
    const environment = await ledger.environments.get(key);
    if (await loseEnvironment(ledger, environment)) environments.push(environment);
  }
  await failover.unpin(host);
  for (const owner of await failover.backgroundProcessesLostWith(host))
    await loseBackgroundProcess(ledger, owner);
  for (const operation of await failover.unreleasedOn(host))
    if (await moveOff(ledger, operation, host)) operations.push(operation);
  return { operations, environments };
}

/**
 * Ends an environment whose sandbox is gone. The environment keeps its last snapshot, and can be resumed from
 * it. Returns false, and changes nothing, if the create, resume or fork that makes the sandbox has begun
 * nothing irreversible: another host can still run that operation.
 */
export async function loseEnvironment(
  { environments, failover, volumes }: Ledger,
  environment: PersistentEnvironment,
): Promise<boolean> {
  const { state, sandboxId, snapshot } = environment;
  // A sandbox's id is the key of the operation that creates the sandbox.
  if (state === 'provisioning' && (await failover.isUnsent(sandboxId))) return false;
  const ending = { to: 'destroyed', reason: 'lost' } as const;
  await volumes.release(sandboxId);
  await environments.abandon(environment);
  if (await environments.beginStop(environment, ending))
    await environments.finishStop(environment, ending, snapshot);
  return true;
}

/** Records that the background process of `owner` is gone. Its unanswered writes are now in doubt. */
export async function loseBackgroundProcess({ failover, writes }: Ledger, owner: Operation): Promise<void> {
  await writes.markUnansweredLost(owner.key);
  await failover.endBackgroundProcess(owner);
}

async function moveOff({ failover, volumes }: Ledger, operation: Operation, host: string): Promise<boolean> {
  if (isIn(operation, FINISHED)) return failover.detachFinished(operation, host);
  if (isIn(operation, UNSENT)) return failover.requeue(operation);
  await volumes.release(operation.key);
  return failover.reassign(operation, host);
}
