import { setTimeout as sleep } from 'node:timers/promises';
import { WritError } from '../shared/errors.js';
import { type Quotas, quotaOf, type Requirements } from '../shared/placement.js';
import type { Changes } from '../stores/ledger/database/changes.js';
import { lock, underLock } from '../stores/ledger/database/locks.js';
import { type Database, now, timeIn } from '../stores/ledger/database/tables.js';
import { LIVE } from '../stores/ledger/environments/persistent-environment.js';
import { readHosts } from '../stores/ledger/hosts.js';
import { fromRow, type Operation, toColumns } from '../stores/ledger/operations/operation.js';
import { QUEUE_TOPIC } from '../stores/ledger/operations/row-updater.js';
import { type Candidate, type Place, Scheduler, STARTING_FOR_MS } from './scheduler.js';

export const IN_QUEUE = 'Waiting in the queue for a free place on a host';

const ACTIVE_WITHIN_MS = 60_000;
const PACED_LOOK_MS = 50;

const exceeded = (message: string): WritError => new WritError('quota_exceeded', message);

export const queueFull = (whose: string, depth: number): WritError =>
  exceeded(
    `${whose} has ${depth} operations waiting, which is its quota. Send this again when some have ended.`,
  );

const placedAt = (place: Place, isUrgent: boolean): Partial<Operation> => ({
  ...place,
  seat: isUrgent ? undefined : 'taken',
  placedAt: now(),
  progress: undefined,
});

async function readSeating(db: Database, quotas: Quotas): Promise<Scheduler> {
  const operations = db.selectFrom('operations');
  const seated = operations.select(['tenant', 'runId', 'host']).where('seat', '=', 'taken');
  const queueing = await operations.select('tenant').distinct().where('seat', '=', 'waiting').execute();
  // With DISTINCT, SQLite would read every operation there has ever been.
  const lately = await operations
    .select(({ fn }) => [fn.min('tenant').as('first'), fn.max('tenant').as('last')])
    .where('placedAt', '>', timeIn(-ACTIVE_WITHIN_MS))
    .executeTakeFirstOrThrow();
  return new Scheduler(await readHosts(db), quotas, {
    seated: await seated.execute(),
    recent: await operations
      .select(['tenant', 'placedAt', 'armedAt', 'finishedAt'])
      .where('placedAt', '>', timeIn(-STARTING_FOR_MS.sincePlaced))
      .execute(),
    queueing: queueing.map(({ tenant }) => tenant),
    active: lately.first ? [lately.first, lately.last] : [],
  });
}

async function countWaiting(db: Database, which: { tenant: string; runId?: string }): Promise<number> {
  const { count } = await db
    .selectFrom('operations')
    .select(({ fn }) => fn.countAll().as('count'))
    .where((row) => row.and({ seat: 'waiting', ...which }))
    .executeTakeFirstOrThrow();
  return Number(count);
}

/** Operations that have no host yet. The ledger is the queue, so it is as durable, and every worker sees one order. */
export class Queue {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /** Within admission's transaction. It places at once whoever would be next anyway. */
  async enter(
    db: Database,
    quotas: Quotas,
    candidate: Candidate & { opensEnvironment: boolean },
  ): Promise<Partial<Operation>> {
    const { tenant, runId, isUrgent } = candidate;
    const quota = quotaOf(quotas, tenant);
    await lock(db, 'queue');
    if (candidate.opensEnvironment && (await countEnvironments(db, tenant)) >= quota.environments)
      throw exceeded(
        `Tenant ${tenant} has ${quota.environments} live environments, which is its quota. Pause or destroy one.`,
      );
    const scheduler = await readSeating(db, quotas);
    const isAhead = (other: string): boolean =>
      scheduler.hasRoomFor(other) && scheduler.runningOf(other) <= scheduler.runningOf(tenant);
    const isNext = isUrgent || !scheduler.occupancy.queueing.some(isAhead);
    const place = isNext ? scheduler.seat(candidate) : undefined;
    if (place) return placedAt(place, isUrgent);
    const refusal = isUrgent ? undefined : await whyNoRoomToWait(db, quotas, tenant, runId);
    // Those ahead may wait for something else, such as one host, which is no reason to refuse this one.
    const spare = refusal && !scheduler.occupancy.queueing.includes(tenant) && scheduler.seat(candidate);
    if (spare) return placedAt(spare, false);
    if (refusal) throw refusal;
    return { seat: isUrgent ? 'urgent' : 'waiting', progress: IN_QUEUE };
  }

  /** Once admission has committed one that waits. */
  announce(): void {
    this.changes.announce(QUEUE_TOPIC);
  }

  waitingOf(tenant: string): Promise<number> {
    return countWaiting(this.db, { tenant });
  }

  /** Waits until there are some that can be placed, places them and gives them. */
  placeNext(quotas: Quotas, signal: AbortSignal): Promise<Operation[]> {
    const anyone = this.db
      .selectFrom('operations')
      .select('seat')
      .where('seat', 'in', ['waiting', 'urgent'])
      .limit(1);
    const round = async (): Promise<Operation[]> => {
      // A look costs less than the lock, and most often finds nothing to do.
      for (; ; await sleep(PACED_LOOK_MS)) {
        if (signal.aborted || !(await anyone.executeTakeFirst())) return [];
        const scheduler = await readSeating(this.db, quotas);
        if ((await decide(this.db, scheduler)).length > 0) break;
        // Only time ends a pause for the pace, and nobody announces that.
        if (!scheduler.occupancy.queueing.some((tenant) => scheduler.isPaced(tenant))) return [];
      }
      const placed = await underLock(this.db, 'queue', (db) => placeAll(db, quotas));
      for (const { key } of placed) this.changes.announce(key);
      return placed;
    };
    return this.changes.until(QUEUE_TOPIC, round, (placed) => placed.length > 0, { signal });
  }
}

async function whyNoRoomToWait(
  db: Database,
  quotas: Quotas,
  tenant: string,
  runId: string,
): Promise<WritError | undefined> {
  const waiting = await countWaiting(db, { tenant });
  if (waiting >= quotaOf(quotas, tenant).queued) return queueFull(`Tenant ${tenant}`, waiting);
  if (quotas.run.queued === undefined) return undefined;
  const waitingInRun = await countWaiting(db, { tenant, runId });
  return waitingInRun >= quotas.run.queued ? queueFull(`Run ${runId}`, waitingInRun) : undefined;
}

/** With those that an admitted operation is about to open. */
async function countEnvironments(db: Database, tenant: string): Promise<number> {
  const opening = db
    .selectFrom('operations')
    .select('environmentKey as key')
    .where('seat', 'in', ['waiting', 'taken'])
    .where('tenant', '=', tenant)
    .where('environmentKey', 'is not', null)
    .where('sandboxId', 'is', null)
    .$narrowType<{ key: string }>();
  const live = db
    .selectFrom('environments')
    .select('key')
    .where('tenant', '=', tenant)
    .where('state', 'in', LIVE);
  return (await live.union(opening).execute()).length;
}

async function decide(db: Database, scheduler: Scheduler): Promise<[Candidate & { key: string }, Place][]> {
  const withRoom = scheduler.occupancy.queueing.filter((tenant) => scheduler.hasRoomFor(tenant));
  const rows = await db
    .selectFrom('operations')
    .select(['key', 'tenant', 'runId', 'wants', 'seat'])
    .where((row) =>
      row.or([
        row('seat', '=', 'urgent'),
        row('seat', '=', 'waiting').and('tenant', 'in', ['', ...withRoom]),
      ]),
    )
    .orderBy('createdAt')
    .execute();
  return scheduler.seatAll(
    rows.map(({ wants, seat, ...names }) => ({
      ...names,
      wants: JSON.parse(wants ?? '{}') as Requirements,
      isUrgent: seat === 'urgent',
    })),
  );
}

async function placeAll(db: Database, quotas: Quotas): Promise<Operation[]> {
  const placed: Operation[] = [];
  for (const [{ key, isUrgent }, place] of await decide(db, await readSeating(db, quotas))) {
    const row = await db
      .updateTable('operations')
      .set(toColumns(placedAt(place, isUrgent)))
      .where('key', '=', key)
      .where('seat', 'in', ['waiting', 'urgent'])
      .returningAll()
      .executeTakeFirst();
    if (!row) continue;
    // An environment that it had begun to open elsewhere comes along.
    await db
      .updateTable('environments')
      .set(place)
      .where('sandboxId', '=', key)
      .where('state', '=', 'provisioning')
      .execute();
    placed.push(fromRow(row));
  }
  return placed;
}
