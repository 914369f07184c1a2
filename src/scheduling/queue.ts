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

const ACTIVE_WITHIN_MS = 60_000;
const START_LIMIT_POLL_MS = 50;

const exceeded = (message: string): WritError => new WritError('quota_exceeded', message);

export const queueFull = (whose: string, depth: number): WritError =>
  exceeded(
    `${whose} has ${depth} operations waiting, which is its quota. Send this again when some have ended.`,
  );

async function loadScheduler(queue: Queue, quotas: Quotas): Promise<Scheduler> {
  const since = { recent: timeIn(-STARTING_FOR_MS.sincePlaced), active: timeIn(-ACTIVE_WITHIN_MS) };
  return new Scheduler(await queue.hosts(), quotas, await queue.occupancy(since));
}

/**
 * Gives a new operation a host if it would be next anyway, and otherwise a place in the queue. The caller
 * must hold the queue's lock, in the transaction that admits the operation.
 */
export async function placeOrEnqueue(
  queue: Queue,
  quotas: Quotas,
  candidate: Candidate & { opensEnvironment: boolean },
): Promise<OperationChanges> {
  const { tenant, isUrgent } = candidate;
  const quota = quotaOf(quotas, tenant);
  if (candidate.opensEnvironment && (await queue.environmentsOf(tenant)) >= quota.environments)
    throw exceeded(
      `Tenant ${tenant} has ${quota.environments} live environments, which is its quota. Pause or destroy one.`,
    );
  const scheduler = await loadScheduler(queue, quotas);
  const isAhead = (other: string): boolean =>
    scheduler.hasRoomFor(other) && scheduler.runningOf(other) <= scheduler.runningOf(tenant);
  const isNext = isUrgent || !scheduler.occupancy.queueing.some(isAhead);
  const place = isNext ? scheduler.place(candidate) : undefined;
  if (place) return placedOn(place, isUrgent);
  const refusal = isUrgent ? undefined : await whyNoRoomToWait(queue, quotas, candidate);
  // The operations ahead may be waiting for one particular host, which is no reason to refuse this request.
  const spare = refusal && !scheduler.occupancy.queueing.includes(tenant) && scheduler.place(candidate);
  if (spare) return placedOn(spare, false);
  if (refusal) throw refusal;
  return { slot: isUrgent ? 'urgent' : 'waiting', progress: IN_QUEUE };
}

/** Waits until some queued operations can be placed, places them and returns them. */
export function placeNext(
  { queue, changes }: Ledger,
  quotas: Quotas,
  signal: AbortSignal,
): Promise<Operation[]> {
  const tryPlacing = async (): Promise<Operation[]> => {
    // Reading costs less than taking the lock, and most often finds nothing to do.
    for (; ; await sleep(START_LIMIT_POLL_MS)) {
      if (signal.aborted || (await queue.isEmpty())) return [];
      const scheduler = await loadScheduler(queue, quotas);
      if ((await decide(queue, scheduler)).length > 0) break;
      // A tenant at its start limit only waits for time to pass. No change announces that, so poll.
      if (!scheduler.occupancy.queueing.some((tenant) => scheduler.isAtStartLimit(tenant))) return [];
    }
    const placed = await queue.whileLocked((locked) => placeAll(locked, quotas));
    for (const { key } of placed) changes.announce(key);
    return placed;
  };
  return changes.until(QUEUE_TOPIC, tryPlacing, (placed) => placed.length > 0, { signal });
}

async function whyNoRoomToWait(
  queue: Queue,
  quotas: Quotas,
  { tenant, runId }: Candidate,
): Promise<WritError | undefined> {
  const waiting = await queue.waitingOf(tenant);
  if (waiting >= quotaOf(quotas, tenant).queued) return queueFull(`Tenant ${tenant}`, waiting);
  if (quotas.run.queued === undefined) return undefined;
  const waitingInRun = await queue.waitingOf(tenant, runId);
  return waitingInRun >= quotas.run.queued ? queueFull(`Run ${runId}`, waitingInRun) : undefined;
}

async function decide(queue: Queue, scheduler: Scheduler): Promise<[Candidate & { key: string }, Place][]> {
  const withRoom = scheduler.occupancy.queueing.filter((tenant) => scheduler.hasRoomFor(tenant));
  return scheduler.placeAll(await queue.candidates(withRoom));
}

async function placeAll(queue: Queue, quotas: Quotas): Promise<Operation[]> {
  const placed: Operation[] = [];
  for (const [{ key, isUrgent }, place] of await decide(queue, await loadScheduler(queue, quotas))) {
    const operation = await queue.place(key, place, isUrgent);
    if (operation) placed.push(operation);
  }
  return placed;
}
