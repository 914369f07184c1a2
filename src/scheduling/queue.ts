import { setTimeout as sleep } from 'node:timers/promises';
import { WritError } from '../shared/errors.js';
import { type Quotas, quotaOf } from '../shared/placement.js';
import { timeIn } from '../stores/ledger/database/tables.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation, OperationChanges } from '../stores/ledger/operations/operation.js';
import {
  type Candidate,
  IN_QUEUE,
  type Place,
  placedOn,
  type Queue,
} from '../stores/ledger/operations/queue.js';
import { QUEUE_TOPIC } from '../stores/ledger/operations/row-updater.js';
import { Scheduler, STARTING_FOR_MS } from './scheduler.js';

// The queue is kept in the ledger, so it survives a crash and every worker sees the same order.

/** A tenant counts as active for this long after one of its operations was given a host. */
const ACTIVE_WITHIN_MS = 60_000;
const START_LIMIT_POLL_MS = 50;

const exceeded = (message: string): WritError => new WritError('quota_exceeded', message);

/** `whose` names the owner of the quota, such as "Tenant acme" or "Run run-17". */
export const queueFull = (whose: string, depth: number): WritError =>
  exceeded(
    `${whose} has ${depth} operations waiting, which is its quota. Send this again when some have ended.`,
  );

export const tooManyEnvironments = (tenant: string, quota: number): WritError =>
  exceeded(`Tenant ${tenant} has ${quota} live environments, which is its quota. Pause or destroy one.`);

async function loadScheduler(queue: Queue, quotas: Quotas): Promise<Scheduler> {
  const cutoffs = {
    startingSince: timeIn(-STARTING_FOR_MS.afterPlacement),
    activeSince: timeIn(-ACTIVE_WITHIN_MS),
  };
  return new Scheduler(await queue.hosts(), quotas, await queue.occupancy(cutoffs));
}

/**
 * Gives a new operation a host, or else queues the operation, and returns the fields to store. The operation
 * skips the queue unless a waiting tenant comes first: one that could start work now, and has no more running
 * operations than this tenant. Throws `quota_exceeded` if the queue is full.
 *
 * The caller must hold the queue's lock, in the transaction that admits the operation.
 */
export async function placeOrEnqueue(
  queue: Queue,
  quotas: Quotas,
  candidate: Candidate & { opensEnvironment: boolean },
): Promise<OperationChanges> {
  const { tenant, isUrgent } = candidate;
  const quota = quotaOf(quotas, tenant);
  if (candidate.opensEnvironment && (await queue.countEnvironments(tenant)) >= quota.environments)
    throw tooManyEnvironments(tenant, quota.environments);
  const scheduler = await loadScheduler(queue, quotas);
  const comesFirst = (other: string): boolean =>
    scheduler.hasRoomFor(other) && scheduler.runningCountOf(other) <= scheduler.runningCountOf(tenant);
  const skipsQueue = isUrgent || !scheduler.occupancy.waitingTenants.some(comesFirst);
  const place = skipsQueue ? scheduler.place(candidate) : undefined;
  if (place) return placedOn(place, isUrgent);
  const refusal = isUrgent ? undefined : await findQueueFullError(queue, quotas, candidate);
  // Before refusing for a full queue, try a free host out of turn: the operations ahead may all be waiting
  // for one busy host. A tenant with queued operations may not do this, since it would overtake its own.
  const outOfTurn =
    refusal && !scheduler.occupancy.waitingTenants.includes(tenant) && scheduler.place(candidate);
  if (outOfTurn) return placedOn(outOfTurn, false);
  if (refusal) throw refusal;
  return { slot: isUrgent ? 'urgent' : 'waiting', progress: IN_QUEUE };
}

/** Waits until some queued operations can run, gives each of them a host, and returns them. */
export function placeNext(
  { queue, changes }: Ledger,
  quotas: Quotas,
  signal: AbortSignal,
): Promise<Operation[]> {
  const tryPlacing = async (): Promise<Operation[]> => {
    // Plan without the lock first. That is cheaper, and most often finds nothing to assign.
    for (; ; await sleep(START_LIMIT_POLL_MS)) {
      if (signal.aborted || (await queue.isEmpty())) return [];
      const scheduler = await loadScheduler(queue, quotas);
      if ((await planAssignments(queue, scheduler)).length > 0) break;
      // A tenant that is starting too many operations at once may start another a moment later. No ledger
      // write marks that moment, so nothing would wake this wait: poll instead.
      if (!scheduler.occupancy.waitingTenants.some((tenant) => scheduler.isAtStartLimit(tenant))) return [];
    }
    const placed = await queue.whileLocked((locked) => placeAll(locked, quotas));
    for (const { key } of placed) changes.announce(key);
    return placed;
  };
  return changes.until(QUEUE_TOPIC, tryPlacing, (placed) => placed.length > 0, { signal });
}

/**
 * The error to throw if the tenant, or the operation's `runId`, has reached its quota of queued operations.
 */
async function findQueueFullError(
  queue: Queue,
  quotas: Quotas,
  { tenant, runId }: Candidate,
): Promise<WritError | undefined> {
  const waiting = await queue.countWaiting(tenant);
  if (waiting >= quotaOf(quotas, tenant).queued) return queueFull(`Tenant ${tenant}`, waiting);
  if (quotas.run.queued === undefined) return undefined;
  const waitingInRun = await queue.countWaiting(tenant, runId);
  return waitingInRun >= quotas.run.queued ? queueFull(`Run ${runId}`, waitingInRun) : undefined;
}

/** Chooses a host for each queued operation that can run now. Writes nothing. */
async function planAssignments(
  queue: Queue,
  scheduler: Scheduler,
): Promise<[Candidate & { key: string }, Place][]> {
  const withRoom = scheduler.occupancy.waitingTenants.filter((tenant) => scheduler.hasRoomFor(tenant));
  return scheduler.placeAll(await queue.candidates(withRoom));
}

async function placeAll(queue: Queue, quotas: Quotas): Promise<Operation[]> {
  const placed: Operation[] = [];
  for (const [{ key, isUrgent }, place] of await planAssignments(queue, await loadScheduler(queue, quotas))) {
    const operation = await queue.place(key, place, isUrgent);
    if (operation) placed.push(operation);
  }
  return placed;
}
