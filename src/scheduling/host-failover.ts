import { answerLost } from '../shared/outcome.js';
import type { Requirements } from '../shared/placement.js';
import type { Recovery } from '../shared/recovery.js';
import { type Database, now } from '../stores/ledger/database/tables.js';
import type { Environments } from '../stores/ledger/environments/environments.js';
import { LIVE, type PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { Volumes } from '../stores/ledger/environments/volumes.js';
import { fromRow, type Operation } from '../stores/ledger/operations/operation.js';
import {
  type Guard,
  inRound,
  isSet,
  placedAs,
  type RowUpdater,
  unset,
} from '../stores/ledger/operations/row-updater.js';
import type { Writes } from '../stores/ledger/operations/writes.js';
import { IN_QUEUE } from './queue.js';

export const HOST_AWAY = 'Waiting for its host, which does not answer';

/** Nothing irreversible is under way, so another host may begin it anew. */
const isUnsent = ({ outcome, armedAt, note }: Operation): boolean => !outcome && (!armedAt || note === null);

/** The row has not changed in any way that the move rests on. */
const asSeen = (seen: Operation): Guard[] => [
  placedAs(seen),
  inRound(seen.round),
  unset('finishedAt'),
  seen.outcome ? isSet('outcome') : unset('outcome'),
  (row) => (seen.note === undefined ? row('note', 'is', null) : row('note', '=', JSON.stringify(seen.note))),
];

/** A host that has started again meanwhile keeps what it has been given since. */
const isGivenUp =
  (host: string): Guard =>
  ({ exists, selectFrom }) =>
    exists(selectFrom('hosts').select('id').where('id', '=', host).where('state', 'in', ['lost', 'gone']));

/** The doubt of an operation whose record breaks off before its outcome. */
export function doubtAfter(
  { actionType, armedAt, ticket, recovery }: Operation,
  cause: string,
  why: Partial<Recovery>,
): Partial<Operation> {
  const sends = [...(recovery?.sends ?? []), ...(armedAt ? [{ at: armedAt, ticketId: ticket.jti }] : [])];
  return {
    outcome: answerLost(actionType, cause),
    recovery: { sentAt: sends[0]?.at, sends, closedAt: now(), ...why },
    doubtedAt: now(),
  };
}

/** Takes work off a host that does not answer. Each change fences that host, in case it was only frozen. */
export class HostFailover {
  constructor(
    private readonly db: Database,
    private readonly updater: RowUpdater,
    private readonly environments: Environments,
    private readonly volumes: Volumes,
    private readonly writes: Writes,
  ) {}

  /** What it has not begun goes back to the queue, and is given. The rest waits for it, and holds no seat. */
  async requeueUnsent(host: string): Promise<Operation[]> {
    const moved: Operation[] = [];
    for (const operation of await this.#unreleasedOn(host)) {
      if (isUnsent(operation)) {
        if (await this.#requeue(operation)) moved.push(operation);
      } else if (operation.seat) {
        await this.updater.apply(operation.key, { seat: undefined, progress: HOST_AWAY }, [
          placedAs(operation),
        ]);
      }
    }
    return moved;
  }

  /** Says what went with the host, and leaves to others what can still be found out. Safe to repeat. */
  async giveUp(host: string): Promise<{ operations: Operation[]; environments: PersistentEnvironment[] }> {
    const operations = await this.requeueUnsent(host);
    const environments: PersistentEnvironment[] = [];
    const lost = this.db
      .selectFrom('hosts')
      .select('id')
      .where('id', '=', host)
      .where('state', 'in', ['lost', 'gone']);
    const live = this.db
      .selectFrom('environments')
      .select('key')
      .where('host', 'in', lost)
      .where('state', 'in', LIVE);
    for (const { key } of await live.execute()) {
      const environment = await this.environments.get(key);
      if (await this.loseEnvironment(environment)) environments.push(environment);
    }
    await this.#unpin(host);
    const residents = this.db.selectFrom('operations').selectAll().where('residentSince', '>', '');
    for (const row of await residents.where('host', 'in', lost).execute())
      await this.loseResident(fromRow(row));
    for (const operation of await this.#unreleasedOn(host))
      if (await this.#handOn(operation)) operations.push(operation);
    return { operations, environments };
  }

  /** It keeps its last snapshot, and can be resumed from that. False if it is still to be opened, elsewhere. */
  async loseEnvironment(environment: PersistentEnvironment): Promise<boolean> {
    const { state, sandboxId, snapshot } = environment;
    const opener = await this.db
      .selectFrom('operations')
      .selectAll()
      .where('key', '=', sandboxId)
      .executeTakeFirst();
    if (state === 'provisioning' && opener && isUnsent(fromRow(opener))) return false;
    const ending = { to: 'destroyed', reason: 'lost' } as const;
    await this.volumes.letGo(sandboxId);
    await this.environments.abandon(environment);
    if (await this.environments.beginStop(environment, ending))
      await this.environments.finishStop(environment, ending, snapshot);
    return true;
  }

  async loseResident({ key, resident }: Operation): Promise<void> {
    const report = { running: false, processes: [], exitCode: null, stoppedFor: 'sandbox_lost' };
    const ended = resident?.report.running ? { resident: { ...resident, report } } : {};
    await this.writes.markUnansweredLost(key);
    await this.updater.apply(key, { ...ended, residentSince: undefined }, []);
    for (const table of ['outputChunks', 'mintedSecrets'] as const)
      await this.db.deleteFrom(table).where('operationKey', '=', key).execute();
  }

  #requeue(operation: Operation): Promise<boolean> {
    const { key, round, seat, provider, host, sandboxId } = operation;
    const wants = operation.wants ?? { provider, host: sandboxId && host };
    const afresh = {
      round: round + 1,
      armedAt: undefined,
      note: undefined,
      manifest: undefined,
      origin: undefined,
    };
    const waiting = {
      host: '',
      seat: seat ? 'waiting' : 'urgent',
      status: 'running',
      progress: IN_QUEUE,
      wants,
    } as const;
    return this.updater.apply(key, { ...afresh, ...waiting }, asSeen(operation));
  }

  /** Another host finds its sandbox gone, saves what is left, and reconciles. It never begins the action. */
  async #handOn(operation: Operation): Promise<boolean> {
    const { key, host, provider, outcome, finishedAt, doubtedAt, recovery } = operation;
    if (finishedAt)
      return this.updater.apply(key, { host: '' }, [
        placedAs(operation),
        unset('releasedAt'),
        isGivenUp(host),
      ]);
    if (isUnsent(operation)) return this.#requeue(operation);
    const isResending = doubtedAt && recovery && !recovery.closedAt;
    const doubt = outcome
      ? isResending && { recovery: { ...recovery, closedAt: now(), silentSender: host } }
      : doubtAfter(operation, 'its host was lost before the answer was recorded', { silentSender: host });
    await this.volumes.letGo(key);
    return this.updater.apply(key, { ...doubt, host: '', seat: 'urgent', wants: { provider } }, [
      ...asSeen(operation),
      isGivenUp(host),
    ]);
  }

  /** Those that wait for a sandbox of the host go to any other, and fail there. */
  async #unpin(host: string): Promise<void> {
    const waiting = this.db
      .selectFrom('operations')
      .select(['key', 'seat', 'wants'])
      .where('seat', 'in', ['waiting', 'urgent']);
    for (const { key, wants } of await waiting.execute()) {
      const { host: pinned, ...rest }: Requirements = JSON.parse(wants ?? '{}');
      if (pinned === host) await this.updater.apply(key, { wants: rest }, []);
    }
  }

  async #unreleasedOn(host: string): Promise<Operation[]> {
    const query = this.db
      .selectFrom('operations')
      .selectAll()
      .where('expiredAt', 'is', null)
      .where('releasedAt', 'is', null);
    return (await query.where('host', '=', host).execute()).map(fromRow);
  }
}
