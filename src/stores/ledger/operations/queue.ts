import type { Host, Requirements, TenantLoad } from '../../../shared/placement.js';
import type { Changes } from '../database/changes.js';
import { lock, underLock } from '../database/locks.js';
import { type Database, now } from '../database/tables.js';
import { LIVE } from '../environments/persistent-environment.js';
import { readHosts } from '../hosts.js';
import { fromRow, type Operation, type OperationChanges, toColumns } from './operation.js';
import { QUEUE_TOPIC } from './row-updater.js';

/** The `progress` text of a queued operation. */
export const IN_QUEUE = 'Waiting in the queue for a free place on a host';

const QUEUED = ['waiting', 'urgent'] as const;

/** An operation that needs a host. */
export interface Candidate {
  tenant: string;
  runId: string;
  requirements: Requirements;
  /** The operation stops or finishes other work, so neither a quota nor a full host may delay it. */
  isUrgent: boolean;
}

/** Where an operation runs. To "place" an operation is to give it a host and a sandbox provider. */
export interface Place {
  host: string;
  /** Absent when the operation needs no sandbox. */
  provider?: string;
}

/** What the scheduler needs to know about current work. */
export interface Occupancy {
  /** The operations that hold a slot, which is one unit of a host's capacity. */
  running: { tenant: string; runId: string; host: string }[];
  /** The operations that were placed a moment ago, and may still be starting. */
  recentlyPlaced: { tenant: string; placedAt: string; startedAt: string | null; finishedAt: string | null }[];
  /** The tenants that have work in the queue. */
  waitingTenants: string[];
  /**
   * Up to two of the tenants that were given a host lately. Two are enough to show that a tenant is not
   * alone.
   */
  activeTenants: string[];
}

/** The fields to store when an operation gets its host. An urgent operation takes no slot. */
export const placedOn = ({ host, provider }: Place, isUrgent: boolean): OperationChanges => ({
  host,
  provider,
  slot: isUrgent ? undefined : 'taken',
  placedAt: now(),
  progress: undefined,
});

/** The queued operations, and the slots that running operations hold. `scheduling/` decides which is next. */
export class Queue {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /** Locks the queue until the given transaction ends, and returns the queue as that transaction sees it. */
  async lockIn(transaction: Database): Promise<Queue> {
    await lock(transaction, 'queue');
    return new Queue(transaction, this.changes);
  }

  /** Runs `work` in a transaction that holds the queue's lock. */
  whileLocked<T>(work: (queue: Queue) => Promise<T>): Promise<T> {
    return underLock(this.db, 'queue', (db) => work(new Queue(db, this.changes)));
  }

  /** Wakes the scheduler. Call it after committing an operation that waits. */
  announce(): void {
    this.changes.announce(QUEUE_TOPIC);
  }

  hosts(): Promise<Host[]> {
    return readHosts(this.db);
  }

  async isEmpty(): Promise<boolean> {
    const queued = this.db.selectFrom('operations').select('slot').where('slot', 'in', QUEUED);
    return !(await queued.limit(1).executeTakeFirst());
  }

  async occupancy(cutoffs: { startingSince: string; activeSince: string }): Promise<Occupancy> {
    const operations = this.db.selectFrom('operations');
    const waitingTenants = await operations
      .select('tenant')
      .distinct()
      .where('slot', '=', 'waiting')
      .execute();
    // Use MIN and MAX to find two tenants. With DISTINCT, SQLite would read every operation in the table.
    const activeRange = await operations
      .select(({ fn }) => [fn.min('tenant').as('first'), fn.max('tenant').as('last')])
      .where('placedAt', '>', cutoffs.activeSince)
      .executeTakeFirstOrThrow();
    return {
      running: await operations
        .select(['tenant', 'runId', 'host'])
        .where('slot', '=', 'taken')
        .$narrowType<{ host: string }>()
        .execute(),
      recentlyPlaced: await operations
        .select(['tenant', 'placedAt', 'startedAt', 'finishedAt'])
        .where('placedAt', '>', cutoffs.startingSince)
        .$narrowType<{ placedAt: string }>()
        .execute(),
      waitingTenants: waitingTenants.map(({ tenant }) => tenant),
      activeTenants: activeRange.first ? [activeRange.first, activeRange.last] : [],
    };
  }

  /** How many operations of the tenant, or of one of its runs, are waiting. Urgent operations do not count. */
  async countWaiting(tenant: string, runId?: string): Promise<number> {
    const { count } = await this.db
      .selectFrom('operations')
      .select(({ fn }) => fn.countAll().as('count'))
      .where((row) => row.and({ slot: 'waiting', tenant, ...(runId !== undefined && { runId }) }))
      .executeTakeFirstOrThrow();
    return Number(count);
  }

  /** The work of each tenant that has any running or queued. */
  async loadByTenant(): Promise<Map<string, TenantLoad>> {
    const groups = await this.db
      .selectFrom('operations')
      .select(({ fn }) => ['slot', 'tenant', fn.countAll().as('count'), fn.min('createdAt').as('oldest')])
      .where('slot', 'in', ['taken', ...QUEUED])
      .groupBy(['slot', 'tenant'])
      .execute();
    const loads = new Map<string, TenantLoad>();
    for (const { slot, tenant, count, oldest } of groups) {
      const load = loads.get(tenant) ?? { running: 0, queued: 0 };
      load[slot === 'taken' ? 'running' : 'queued'] += Number(count);
      if (slot === 'waiting') load.waitingSince = oldest;
      loads.set(tenant, load);
    }
    return loads;
  }

  /**
   * Counts the tenant's live environments, and those that an admitted create, resume or fork will make live.
   */
  async countEnvironments(tenant: string): Promise<number> {
    const opening = this.db
      .selectFrom('operations')
      .select('environmentKey as key')
      .where('slot', 'in', ['waiting', 'taken'])
      .where('tenant', '=', tenant)
      .where('environmentKey', 'is not', null)
      .where('sandboxId', 'is', null)
      .$narrowType<{ key: string }>();
    const live = this.db
      .selectFrom('environments')
      .select('key')
      .where('tenant', '=', tenant)
      .where('state', 'in', LIVE);
    return (await live.union(opening).execute()).length;
  }

  /** Every urgent operation, and the waiting operations of the given tenants, oldest first. */
  async candidates(tenants: string[]): Promise<(Candidate & { key: string })[]> {
    const rows = await this.db
      .selectFrom('operations')
      .select(['key', 'tenant', 'runId', 'requirements', 'slot'])
      .where((row) =>
        row.or([
          row('slot', '=', 'urgent'),
          ...(tenants.length > 0 ? [row('slot', '=', 'waiting').and('tenant', 'in', tenants)] : []),
        ]),
      )
      .orderBy('createdAt')
      .execute();
    return rows.map(({ requirements, slot, ...names }) => ({
      ...names,
      requirements: requirements ? JSON.parse(requirements) : {},
      isUrgent: slot === 'urgent',
    }));
  }

  /** Gives a queued operation its host. Undefined if the operation has left the queue. */
  async place(key: string, place: Place, isUrgent: boolean): Promise<Operation | undefined> {
    const row = await this.db
      .updateTable('operations')
      .set(toColumns(placedOn(place, isUrgent)))
      .where('key', '=', key)
      .where('slot', 'in', QUEUED)
      .returningAll()
      .executeTakeFirst();
    if (!row) return undefined;
    // If the operation had begun to create an environment's sandbox on another host, move the environment
    // too.
    await this.db
      .updateTable('environments')
      .set(place)
      .where('sandboxId', '=', key)
      .where('state', '=', 'provisioning')
      .execute();
    return fromRow(row);
  }
}
