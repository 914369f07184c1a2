import type { Selectable, SelectQueryBuilder } from 'kysely';
import type { EgressEvent } from '../../../shared/network/events.js';
import type { Status } from '../../../shared/observation.js';
import type { Usage } from '../../../shared/record.js';
import type { Concern, ReportWindow } from '../../../shared/report.js';
import type { Grant } from '../../../shared/ticket.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { LIVE } from '../environments/persistent-environment.js';
import { fromRow, type Operation } from '../operations/operation.js';
import { isFinished } from '../operations/row-updater.js';
import { UNRELEASED, UNSAVED } from '../operations/states.js';
import { observe } from '../operations/views.js';

const PAGE = 500;

/** One operation, as a report or a metric counts it. */
export interface Sample {
  key: string;
  tenant: string;
  actionType: string;
  risk: Grant['risk'];
  status: Status;
  createdAt: string;
  finishedAt?: string;
  /** From admission until the action could start in a new sandbox, or until a new environment was ready. */
  readyMs?: number;
  /** From the cancel until the operation finished. */
  cancelMs?: number;
  usage?: Usage;
  egressBytes: number;
  artifactBytes: number;
  /** The host name of each blocked request. */
  blocked: string[];
}

const between = (from?: string, to?: string): number | undefined =>
  from && to ? Math.max(0, Date.parse(to) - Date.parse(from)) : undefined;

function sampleOf(operation: Operation): Sample {
  const { key, tenant, actionType, ticket, status, provider, sandboxId, outcome } = operation;
  const { createdAt, startedAt, finishedAt, cancelRequestedAt } = operation;
  const opened = outcome?.result?.state === 'ready' ? finishedAt : undefined;
  return {
    key,
    tenant,
    actionType,
    risk: ticket.risk,
    status,
    createdAt,
    finishedAt,
    usage: outcome?.usage,
    readyMs:
      provider && !sandboxId
        ? between(createdAt, actionType === 'environment' ? opened : startedAt)
        : undefined,
    cancelMs: status === 'cancelled' && startedAt ? between(cancelRequestedAt, finishedAt) : undefined,
    egressBytes: 0,
    artifactBytes: 0,
    blocked: [],
  };
}

/** What needs an operator's attention in an unreleased operation. */
function concernsOf(operation: Operation, savingSince?: string): Concern[] {
  const { tenant, operationId: id, status, ticket, recovery, progress, observation } = operation;
  const found: Concern[] = [];
  const add = (kind: Concern['kind'], since: string, detail: string): void => {
    found.push({ kind, tenant, id, risk: ticket.risk, since, detail });
  };
  if (status === 'unknown') {
    const since = recovery?.sentAt ?? operation.startedAt ?? operation.createdAt;
    add('unknown', since, recovery?.whyNotResent ?? observation?.summary ?? progress ?? '');
  }
  if (savingSince) add('unsaved', savingSince, progress ?? 'Its files are being saved');
  if (operation.state === 'finished')
    add('residual', operation.finishedAt, 'It has ended, and its host has not cleaned up');
  return found;
}

/** Reads the ledger for the report and the metrics, a page at a time. */
export class Statistics {
  constructor(private readonly db: Database) {}

  async *createdIn({ since, until, tenant, risk }: ReportWindow): AsyncGenerator<Sample> {
    const tenants = tenant
      ? [{ tenant }]
      : await this.db.selectFrom('operations').select('tenant').distinct().execute();
    for (const owner of tenants) {
      const query = this.db
        .selectFrom('operations')
        .where('tenant', '=', owner.tenant)
        .where('createdAt', '<', until);
      for await (const sample of this.#samples(query, 'createdAt', since))
        if (!risk || sample.risk === risk) yield sample;
    }
  }

  finishedSince(time: string): AsyncGenerator<Sample> {
    return this.#samples(this.db.selectFrom('operations'), 'finishedAt', time);
  }

  async *#samples(
    query: SelectQueryBuilder<Tables, 'operations', object>,
    column: 'createdAt' | 'finishedAt',
    from: string,
  ): AsyncGenerator<Sample> {
    for (let after = { time: from, key: '' }; ; ) {
      const rows: Selectable<Tables['operations']>[] = await query
        .selectAll()
        .where(column, '>=', after.time)
        .where((row) => row(column, '>', after.time).or('key', '>', after.key))
        .orderBy(column)
        .orderBy('key')
        .limit(PAGE)
        .execute();
      const last = rows.at(-1);
      if (!last) return;
      yield* await this.#withTraffic(rows.map(fromRow).map(sampleOf));
      after = { time: last[column] as string, key: last.key };
      // SQLite answers synchronously, so yield to the event loop between pages.
      await new Promise(setImmediate);
    }
  }

  async #withTraffic(samples: Sample[]): Promise<Sample[]> {
    const byKey = new Map<string | null, Sample>(samples.map((sample) => [sample.key, sample]));
    const keys = samples.map(({ key }) => key);
    for (const [table, field] of [
      ['egressEvents', 'egressBytes'],
      ['artifacts', 'artifactBytes'],
    ] as const) {
      const sums = this.db
        .selectFrom(table)
        .select(({ fn }) => ['operationKey', fn.sum('bytes').as('bytes')]);
      for (const { operationKey, bytes } of await sums
        .where('operationKey', 'in', keys)
        .groupBy('operationKey')
        .execute())
        Object.assign(byKey.get(operationKey) ?? {}, { [field]: Number(bytes) });
    }
    const refused = this.db
      .selectFrom('egressEvents')
      .select(['operationKey', 'event'])
      .where('event', 'like', '%"blocked":"%');
    for (const { operationKey, event } of await refused.where('operationKey', 'in', keys).execute())
      byKey.get(operationKey)?.blocked.push((JSON.parse(event) as EgressEvent).host);
    return samples;
  }

  /** What needs an operator's attention, for every tenant, oldest first. */
  async concerns(): Promise<Concern[]> {
    const open = this.db.selectFrom('operations').selectAll().where('state', 'in', UNRELEASED);
    const saving = await open
      .innerJoin('phases', 'phases.operationKey', 'operations.key')
      .clearSelect()
      .select(['key', 'at'])
      .where('phases.phase', '=', 'persist')
      .where('state', 'in', UNSAVED)
      .execute();
    const savingSince = new Map(saving.map(({ key, at }) => [key, at]));
    const rows = await open
      .where((row) => row('status', '!=', 'running').or('phase', '=', 'persist'))
      .execute();
    const found = rows.flatMap((row) => concernsOf(fromRow(row), savingSince.get(row.key)));
    const withLostWrites = this.db.selectFrom('operations').selectAll().where('lostWrites', 'is not', null);
    for (const row of await withLostWrites.where(isFinished).execute()) {
      const operation = fromRow(row);
      const { tenant, operationId: id, ticket, lostWrites, createdAt } = operation;
      const since = lostWrites?.[0]?.sentAt ?? createdAt;
      found.push({
        kind: 'unknown',
        tenant,
        id,
        risk: ticket.risk,
        since,
        detail: observe(operation).summary,
      });
    }
    const stuck = this.db
      .selectFrom('environments')
      .select(['tenant', 'environmentId as id', 'activeAt as since', 'problem'])
      .where('state', '=', 'stopping');
    for (const { problem, ...environment } of await stuck.where('problem', 'is not', null).execute())
      found.push({ kind: 'residual', ...environment, detail: `The environment cannot be saved: ${problem}` });
    return found.sort((a, b) => a.since.localeCompare(b.since));
  }

  /**
   * The number of sandboxes that hosts found in their last clean-up, and that the ledger has no record of.
   */
  async straySandboxes(): Promise<number> {
    const counts = await this.db
      .selectFrom('settings')
      .select(['name', 'value'])
      .where('name', 'like', 'strays of %')
      .execute();
    const hosts = await this.db.selectFrom('hosts').select('id').where('state', '!=', 'gone').execute();
    return counts
      .filter(({ name }) => hosts.some(({ id }) => name.endsWith(id)))
      .reduce((sum, { value }) => sum + Number(value), 0);
  }

  /**
   * Counts the current work of all tenants. `environments` are the live ones, and `approvals` the pending
   * ones.
   */
  async load(): Promise<Record<'running' | 'queued' | 'environments' | 'approvals', number>> {
    const operations = this.db.selectFrom('operations');
    const environments = this.db.selectFrom('environments');
    const approvals = this.db.selectFrom('approvals');
    const count = this.db.fn.countAll().as('count');
    const of = async (row: Promise<{ count: unknown }>): Promise<number> => Number((await row).count);
    return {
      running: await of(operations.select(count).where('slot', '=', 'taken').executeTakeFirstOrThrow()),
      queued: await of(
        operations.select(count).where('slot', 'in', ['waiting', 'urgent']).executeTakeFirstOrThrow(),
      ),
      environments: await of(environments.select(count).where('state', 'in', LIVE).executeTakeFirstOrThrow()),
      approvals: await of(
        approvals
          .select(count)
          .where('state', '=', 'pending')
          .where('expiresAt', '>', now())
          .executeTakeFirstOrThrow(),
      ),
    };
  }
}
