import { WritError } from '../../shared/errors.js';
import type { Host, HostListing, HostState } from '../../shared/placement.js';
import type { Changes } from './database/changes.js';
import { type Database, now } from './database/tables.js';
import { LIVE } from './environments/persistent-environment.js';
import { QUEUE_TOPIC } from './operations/row-updater.js';
import { IN_DOUBT, UNRELEASED } from './operations/states.js';

/** What a host reports at its start and in each heartbeat. */
export type HostReport = Pick<Host, 'id' | 'name' | 'slots' | 'offers' | 'isLowOnDisk' | 'startedAt'>;

const columnsOf = ({ offers, isLowOnDisk, ...rest }: HostReport) => ({
  ...rest,
  offers: JSON.stringify(offers),
  isLowOnDisk: Number(isLowOnDisk),
  state: 'up' as const,
  seenAt: now(),
});

export async function readHosts(db: Database): Promise<Host[]> {
  return (await db.selectFrom('hosts').selectAll().orderBy('name').execute()).map((row) => ({
    ...row,
    offers: JSON.parse(row.offers),
    isDraining: row.isDraining > 0 || row.slots === 0,
    isLowOnDisk: row.isLowOnDisk > 0,
  }));
}

/** The machines that run actions. */
export class Hosts {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /** Called when the host's worker starts. A draining host stays draining. */
  async register(report: HostReport): Promise<void> {
    const columns = columnsOf(report);
    await this.db
      .insertInto('hosts')
      .values({ ...columns, isDraining: 0 })
      .onConflict((conflict) => conflict.column('id').doUpdateSet(columns))
      .execute();
    this.changes.announce(QUEUE_TOPIC);
  }

  /**
   * Records a heartbeat. Returns false if the host is marked `lost` or `gone`, or another worker has started
   * under its id.
   */
  async heartbeat(report: HostReport): Promise<boolean> {
    const { numUpdatedRows } = await this.db
      .updateTable('hosts')
      .set(columnsOf(report))
      .where((row) => row.and({ id: report.id, startedAt: report.startedAt }))
      .where('state', 'in', ['up', 'away'])
      .executeTakeFirst();
    return numUpdatedRows > 0;
  }

  /** Sets the host's state. Fails if the host has sent a heartbeat or changed state since `seen`. */
  async mark(seen: Pick<Host, 'id' | 'state' | 'seenAt'>, state: HostState): Promise<boolean> {
    const { numUpdatedRows } = await this.db
      .updateTable('hosts')
      .set({ state })
      .where((row) => row.and({ id: seen.id, state: seen.state, seenAt: seen.seenAt }))
      .executeTakeFirst();
    return numUpdatedRows > 0;
  }

  async setDraining(id: string, isDraining: boolean): Promise<void> {
    await this.db
      .updateTable('hosts')
      .set({ isDraining: Number(isDraining) })
      .where('id', '=', id)
      .execute();
    this.changes.announce(QUEUE_TOPIC);
  }

  all(): Promise<Host[]> {
    return readHosts(this.db);
  }

  async find(id: string): Promise<Host | undefined> {
    return (await this.all()).find((host) => host.id === id);
  }

  /** The hosts that are not gone, with how much work each has. */
  async list(): Promise<HostListing[]> {
    const busy = await this.db
      .selectFrom('operations')
      .select('host')
      .where('state', 'in', UNRELEASED)
      .where('state', 'not in', IN_DOUBT)
      .execute();
    const live = await this.db.selectFrom('environments').select('host').where('state', 'in', LIVE).execute();
    const countIn = (rows: { host: string | null }[], id: string): number =>
      rows.filter(({ host }) => host === id).length;
    return (await this.all())
      .filter(({ state }) => state !== 'gone')
      .map((host) => ({ ...host, running: countIn(busy, host.id), environments: countIn(live, host.id) }));
  }

  /** Finds a host by its name or id. Throws if none matches, or several do. */
  async named(nameOrId: string): Promise<HostListing> {
    const [host, other] = (await this.list()).filter(({ id, name }) => [id, name].includes(nameOrId));
    if (other)
      throw new WritError(
        'invalid_request',
        `Several hosts are named ${nameOrId}. Give an id from \`writ host ls\`.`,
      );
    if (host) return host;
    throw new WritError('not_found', `There is no host ${nameOrId}. \`writ host ls\` lists them.`);
  }
}
