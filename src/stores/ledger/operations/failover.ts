import type { SelectQueryBuilder } from 'kysely';
import { answerLost } from '../../../shared/outcome.js';
import type { Requirements } from '../../../shared/placement.js';
import type { Recovery } from '../../../shared/recovery.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { LIVE } from '../environments/persistent-environment.js';
import { fromRow, type Operation, type OperationChanges } from './operation.js';
import { IN_QUEUE } from './queue.js';
import { type Guard, hasRecoveryToken, inRound, placedAs, type RowUpdater } from './row-updater.js';
import { IN_DOUBT, isIn, UNRELEASED, UNSENT } from './states.js';

/** The `progress` text of an operation whose host has missed its heartbeats. */
export const HOST_AWAY = 'Waiting for its host, which does not answer';

/** The states of a host that is "given up": Writ has stopped waiting for it, and moves its work. */
const GIVEN_UP = ['lost', 'gone'] as const;

/** Holds only if the operation's host, round and recovery token are still as the caller read them. */
const unchangedSince = (seen: Operation): Guard[] => [
  placedAs(seen),
  inRound(seen.round),
  hasRecoveryToken(seen.recoveryToken),
];

/** Holds only while the host is still given up, so that a host that has restarted keeps its new work. */
const isGivenUp =
  (host: string): Guard =>
  ({ exists, selectFrom }) =>
    exists(selectFrom('hosts').select('id').where('id', '=', host).where('hosts.state', 'in', GIVEN_UP));

/** The fields that put an operation in doubt when its outcome can no longer be recorded. */
function doubtAfter(
  { actionType, startedAt, ticket, recovery }: Operation,
  cause: string,
  why: Partial<Recovery>,
): OperationChanges {
  const sends = [...(recovery?.sends ?? []), ...(startedAt ? [{ at: startedAt, ticketId: ticket.jti }] : [])];
  return {
    outcome: answerLost(actionType, cause),
    recovery: { sentAt: sends[0]?.at, sends, closedAt: now(), ...why },
    doubtedAt: now(),
  };
}

/**
 * The reads and transitions that take operations away from a host. Once an operation is moved, the old host's
 * updates to it are refused, in case that host was only frozen.
 */
export class Failover {
  constructor(
    private readonly db: Database,
    private readonly updater: RowUpdater,
  ) {}

  async unreleasedOn(host: string): Promise<Operation[]> {
    const query = this.db.selectFrom('operations').selectAll().where('state', 'in', UNRELEASED);
    return (await query.where('host', '=', host).execute()).map(fromRow);
  }

  /** The keys of the host's live environments. Empty unless the host is given up. */
  async environmentsLostWith(host: string): Promise<string[]> {
    const live = this.db.selectFrom('environments').select('key').where('state', 'in', LIVE);
    return (await live.where('host', 'in', this.#ifGivenUp(host)).execute()).map(({ key }) => key);
  }

  /** The operations that have a background process on the host. Empty unless the host is given up. */
  async backgroundProcessesLostWith(host: string): Promise<Operation[]> {
    const owners = this.db.selectFrom('operations').selectAll().where('supervisedSince', '>', '');
    return (await owners.where('host', 'in', this.#ifGivenUp(host)).execute()).map(fromRow);
  }

  /** Whether the operation exists, and has begun nothing irreversible. */
  async isUnsent(key: string): Promise<boolean> {
    const row = await this.db
      .selectFrom('operations')
      .select('state')
      .where('key', '=', key)
      .executeTakeFirst();
    return row !== undefined && isIn(row, UNSENT);
  }

  /** Puts an unsent operation back in the queue, so that another host can begin it afresh. */
  requeue(operation: Operation): Promise<boolean> {
    const { key, round, slot, provider, host, sandboxId } = operation;
    const fields = {
      round: round + 1,
      startedAt: undefined,
      recoveryToken: undefined,
      manifest: undefined,
      origin: undefined,
      host: undefined,
      slot: slot ? 'waiting' : 'urgent',
      status: 'running',
      progress: IN_QUEUE,
      requirements: operation.requirements ?? { provider, host: sandboxId && host },
    } as const;
    return this.updater.apply(key, 'requeue', fields, unchangedSince(operation));
  }

  /** Frees the slot of an operation that has to wait for its host to return. */
  freeSlot(operation: Operation): Promise<boolean> {
    const fields = { slot: undefined, progress: HOST_AWAY };
    return this.updater.apply(operation.key, 'update', fields, [placedAs(operation)]);
  }

  /** Lets a finished operation be released without its host. */
  detachFinished(operation: Operation, host: string): Promise<boolean> {
    const guards = [placedAs(operation), isGivenUp(host)];
    return this.updater.apply(operation.key, 'updateFinished', { host: undefined }, guards);
  }

  /**
   * Queues a sent operation for another host, which saves what is left and reconciles, but never begins the
   * action.
   */
  reassign(operation: Operation, host: string): Promise<boolean> {
    const { key, provider } = operation;
    const queued = { host: undefined, slot: 'urgent', requirements: { provider } } as const;
    const guards = [...unchangedSince(operation), isGivenUp(host)];
    if (operation.state === 'sent') {
      const cause = 'its host was lost before the answer was recorded';
      const doubt = doubtAfter(operation, cause, { silentSender: host });
      return this.updater.apply(key, 'loseSender', { ...doubt, ...queued }, guards);
    }
    const isResending = isIn(operation, IN_DOUBT) && !operation.recovery.closedAt;
    const doubt = isResending && { recovery: { ...operation.recovery, closedAt: now(), silentSender: host } };
    return this.updater.apply(key, 'updateConcluding', { ...doubt, ...queued }, guards);
  }

  /**
   * Removes this host from the requirements of queued operations. They needed a sandbox that was lost with
   * the host, so another host takes them and reports the failure. Otherwise they would wait forever.
   */
  async unpin(host: string): Promise<void> {
    const waiting = this.db
      .selectFrom('operations')
      .select(['key', 'requirements'])
      .where('slot', 'in', ['waiting', 'urgent']);
    for (const { key, requirements } of await waiting.execute()) {
      const { host: pinned, ...rest }: Requirements = requirements ? JSON.parse(requirements) : {};
      if (pinned === host) await this.updater.apply(key, 'update', { requirements: rest });
    }
  }

  /**
   * Records that the background process was lost with its sandbox, and deletes its live output and its
   * short-lived credentials.
   */
  async endBackgroundProcess({ key, backgroundProcess }: Operation): Promise<void> {
    const report = { running: false, processes: [], exitCode: null, stoppedFor: 'sandbox_lost' };
    const ended = backgroundProcess?.report.running
      ? { backgroundProcess: { ...backgroundProcess, report } }
      : {};
    await this.updater.apply(key, 'update', { ...ended, supervisedSince: undefined });
    for (const table of ['outputChunks', 'mintedSecrets'] as const)
      await this.db.deleteFrom(table).where('operationKey', '=', key).execute();
  }

  /** Puts in doubt an operation that was in flight when a backup was made, since it may have run after that. */
  async doubtRestored(operation: Operation): Promise<void> {
    const { key, round, host } = operation;
    const cause = 'the ledger was restored from a backup that has no answer to it';
    const doubt = isIn(operation, IN_DOUBT)
      ? { recovery: { ...operation.recovery, isRestored: true } }
      : doubtAfter(operation, cause, { isRestored: true });
    await this.updater.apply(key, 'restore', {
      ...doubt,
      round: round + 1,
      slot: host ? undefined : 'urgent',
    });
  }

  #ifGivenUp(host: string): SelectQueryBuilder<Tables, 'hosts', { id: string }> {
    return this.db.selectFrom('hosts').select('id').where('id', '=', host).where('state', 'in', GIVEN_UP);
  }
}
