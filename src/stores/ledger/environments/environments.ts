import type { ExpressionBuilder, ExpressionWrapper, Selectable, SqlBool } from 'kysely';
import type { Widening } from '../../../request/network-widening.js';
import type { EnvironmentState } from '../../../request/persistent-environment.js';
import { WritError } from '../../../shared/errors.js';
import { rowCodec } from '../database/rows.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { selectActiveOperations } from '../operations/operations.js';
import {
  type Ending,
  LIVE,
  type PersistentEnvironment,
  stateAfterTimeLimit,
} from './persistent-environment.js';

type Placed = Pick<PersistentEnvironment, 'key' | 'host' | 'provider' | 'sandboxId'>;
/** The environment as the caller last read it. */
type Seen = Pick<PersistentEnvironment, 'key' | 'sandboxId'>;
type Guard = (
  row: ExpressionBuilder<Tables, 'environments'>,
) => ExpressionWrapper<Tables, 'environments', SqlBool>;

const { fromRow, toColumns } = rowCodec<Selectable<Tables['environments']>, PersistentEnvironment>([
  'spec',
  'manifest',
  'ending',
]);

/** Persistent environments. Each change is a compare-and-set on the state and the sandbox id. */
export class Environments {
  constructor(private readonly db: Database) {}

  /**
   * Returns false if another environment has reserved the `environmentId`. Adding the same environment again
   * changes nothing.
   */
  async add(
    given: Placed & Pick<PersistentEnvironment, 'tenant' | 'environmentId' | 'runId' | 'spec'>,
  ): Promise<boolean> {
    const fresh = {
      heldId: given.environmentId,
      state: 'provisioning',
      fallback: 'failed',
      createdAt: now(),
      activeAt: now(),
    } as const;
    await this.db
      .insertInto('environments')
      .values(toColumns({ ...given, ...fresh, createdBy: given.sandboxId }) as Tables['environments'])
      .onConflict((conflict) => conflict.doNothing())
      .execute();
    return (await this.lookUp(given.key)) !== undefined;
  }

  /** Finds an environment by Writ's internal key. `find` takes the caller's `environmentId`. */
  async lookUp(key: string): Promise<PersistentEnvironment | undefined> {
    const row = await this.db
      .selectFrom('environments')
      .selectAll()
      .where('key', '=', key)
      .executeTakeFirst();
    return row && fromRow(row);
  }

  async get(key: string): Promise<PersistentEnvironment> {
    const found = await this.lookUp(key);
    if (found) return found;
    throw new WritError(
      'not_found',
      `The ledger has no environment ${key}. Restore the ledger that made it.`,
    );
  }

  /**
   * The environment that has reserved this `environmentId`, or else the newest that had it, preferring one
   * that did not fail.
   */
  async find(tenant: string, environmentId: string): Promise<PersistentEnvironment | undefined> {
    const row = await this.db
      .selectFrom('environments')
      .selectAll()
      .where((row) => row.and({ tenant, environmentId }))
      .orderBy((row) => row('heldId', 'is', null))
      .orderBy((row) => row('state', '=', 'failed'))
      .orderBy('createdAt', 'desc')
      .executeTakeFirst();
    return row && fromRow(row);
  }

  /** Like `find`, but throws `not_found`. */
  async named(tenant: string, environmentId: string): Promise<PersistentEnvironment> {
    const found = await this.find(tenant, environmentId);
    if (found) return found;
    throw new WritError(
      'not_found',
      `Tenant ${tenant} has no environment ${environmentId}. \`writ env ls\` lists them.`,
    );
  }

  /** Newest first. */
  async list(tenant: string, states: EnvironmentState[], limit: number): Promise<PersistentEnvironment[]> {
    const query = this.db
      .selectFrom('environments')
      .selectAll()
      .where('tenant', '=', tenant)
      .where('state', 'in', states);
    return (await query.orderBy('createdAt', 'desc').limit(limit).execute()).map(fromRow);
  }

  /**
   * The environments, of every tenant, that need a timer workflow to stop them when they are idle or expire.
   */
  needingTimers(): Promise<Placed[]> {
    return this.db
      .selectFrom('environments')
      .select(['key', 'host', 'provider', 'sandboxId'])
      .where('state', 'in', ['ready', 'stopping'])
      .execute();
  }

  /** The URIs of the baselines of all environments that have not been destroyed. */
  async baselinesInUse(): Promise<string[]> {
    const rows = await this.db
      .selectFrom('environments')
      .selectAll()
      .where('heldId', 'is not', null)
      .execute();
    return rows.flatMap((row) => fromRow(row).manifest?.baseline ?? []);
  }

  /** Whether this is the present sandbox of an environment that is live. */
  async isLiveSandbox(sandboxId: string): Promise<boolean> {
    const live = this.db.selectFrom('environments').select('key').where('state', 'in', LIVE);
    return (await live.where('sandboxId', '=', sandboxId).executeTakeFirst()) !== undefined;
  }

  /** Whether the environment, or an operation in it, still needs this sandbox. */
  async needsSandbox(key: string, sandboxId: string): Promise<boolean> {
    const environment = await this.lookUp(key);
    if (environment?.sandboxId === sandboxId && LIVE.includes(environment.state)) return true;
    const users = selectActiveOperations(this.db, key).where((row) =>
      row.or([row('sandboxId', '=', sandboxId), row('key', '=', sandboxId)]),
    );
    return (await users.select('key').executeTakeFirst()) !== undefined;
  }

  /**
   * Begins a resume in a new sandbox. Fails if the state has changed, or another environment has taken the
   * id.
   */
  reopen(seen: PersistentEnvironment, { key, ...placed }: Placed): Promise<boolean> {
    const { state, tenant, environmentId } = seen;
    const isIdFree: Guard = ({ not, exists, selectFrom }) =>
      not(
        exists(
          selectFrom('environments as other')
            .select('other.key')
            .where('other.tenant', '=', tenant)
            .where('other.heldId', '=', environmentId)
            .where('other.key', '!=', key),
        ),
      );
    return this.#transition(
      seen,
      [state],
      { ...placed, state: 'provisioning', fallback: state, heldId: environmentId },
      isIdFree,
    );
  }

  markStarted(seen: Seen): Promise<boolean> {
    return this.#transition(seen, ['provisioning'], { state: 'started' });
  }

  markReady(
    seen: Seen,
    fields: Pick<PersistentEnvironment, 'spec' | 'manifest' | 'expiresAt'>,
  ): Promise<boolean> {
    return this.#transition(seen, ['started'], {
      ...fields,
      state: 'ready',
      activeAt: now(),
      fallback: undefined,
      endedFor: undefined,
      problem: undefined,
    });
  }

  /** Undoes a create, resume or fork that did not reach `ready`, by returning to the `fallback` state. */
  async abandon(seen: Seen): Promise<void> {
    const { fallback: state, heldId } = (await this.lookUp(seen.key)) ?? {};
    if (state)
      await this.#transition(seen, ['provisioning', 'started'], {
        state,
        fallback: undefined,
        heldId: state === 'paused' ? heldId : undefined,
      });
  }

  /** Records use of the environment, which restarts its idle time. */
  async touch(key: string): Promise<void> {
    await this.db
      .updateTable('environments')
      .set({ activeAt: now() })
      .where('key', '=', key)
      .where('state', '=', 'ready')
      .execute();
  }

  setSpec(seen: Seen, spec: PersistentEnvironment['spec']): Promise<boolean> {
    return this.#transition(seen, ['ready'], { spec });
  }

  /** The environment's widenings whose tickets have not been revoked. */
  async wideningsOf({ tenant, spec: { widenings = [] } }: PersistentEnvironment): Promise<Widening[]> {
    if (widenings.length === 0) return [];
    const revoked = await this.db
      .selectFrom('revocations')
      .select('ticketId')
      .where('tenant', '=', tenant)
      .where(
        'ticketId',
        'in',
        widenings.map(({ ticketId }) => ticketId),
      )
      .execute();
    return widenings.filter(({ ticketId }) => !revoked.some((row) => row.ticketId === ticketId));
  }

  recordSnapshot(seen: Seen, snapshot: string): Promise<boolean> {
    return this.#transition(seen, ['ready'], { snapshot, problem: undefined });
  }

  beginStop(seen: Seen, ending: Ending): Promise<boolean> {
    return this.#transition(seen, ['ready', 'stopping'], { state: 'stopping', ending });
  }

  /** Stops an idle environment. Fails if an operation has been admitted to it, or it was used since `seen`. */
  beginIdleStop(seen: PersistentEnvironment): Promise<boolean> {
    const isUntouched: Guard = (row) =>
      row.and([
        row('activeAt', '=', seen.activeAt),
        row.not(row.exists(selectActiveOperations(this.db, seen.key).select('key'))),
      ]);
    return this.#transition(
      seen,
      ['ready'],
      { state: 'stopping', ending: { to: stateAfterTimeLimit(seen), reason: 'idle' } },
      isUntouched,
    );
  }

  /**
   * Records that the environment could not be saved. Unless `staysStopped`, it becomes ready again, so that
   * its user can fix the cause.
   */
  recordProblem(seen: Seen, problem: string, staysStopped: boolean): Promise<boolean> {
    return this.#transition(seen, ['stopping'], {
      problem,
      ...(!staysStopped && { state: 'ready', ending: undefined }),
    });
  }

  /** Completes a stop. The sandbox may be destroyed only after this commit. */
  async finishStop(
    seen: PersistentEnvironment,
    { to, reason }: Ending,
    snapshot: string | undefined,
    changes?: string,
  ): Promise<boolean> {
    // Reset the snapshot's age, so that retention counts from now, however long the environment was paused.
    if (snapshot)
      await this.db.updateTable('artifacts').set({ createdAt: now() }).where('uri', '=', snapshot).execute();
    return this.#transition(seen, ['stopping', 'paused', 'destroyed'], {
      state: to,
      endedFor: reason,
      snapshot,
      changes,
      heldId: to === 'paused' ? seen.heldId : undefined,
      ending: undefined,
      // A lost environment keeps its `problem`, which says where its remaining files are.
      ...(reason === 'lost' ? { lostAt: now() } : { problem: undefined }),
      expiresAt: undefined,
    });
  }

  async #transition(
    { key, sandboxId }: Seen,
    from: EnvironmentState[],
    fields: Partial<PersistentEnvironment>,
    ...guards: Guard[]
  ): Promise<boolean> {
    const { numUpdatedRows } = await this.db
      .updateTable('environments')
      .set(toColumns(fields))
      .where((row) =>
        row.and([
          row.and({ key, sandboxId }),
          row('state', 'in', from),
          ...guards.map((guard) => guard(row)),
        ]),
      )
      .executeTakeFirst();
    return numUpdatedRows > 0;
  }
}
