import { randomUUID } from 'node:crypto';
import { logFailure } from '../shared/background-failure.js';
import type { EgressEvent } from '../shared/network/events.js';
import type { HttpTarget } from '../shared/network/targets.js';
import { resendDeadline } from '../shared/network/write-answers.js';
import { poll } from '../shared/poll.js';
import type { OperationReference } from '../shared/temporal-names.js';
import { retryThroughOutage } from '../stores/ledger/database/outage.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { IN_DOUBT, isIn } from '../stores/ledger/operations/states.js';
import {
  ACTION_WRITE,
  type NewWrite,
  type OpenWrite,
  type Write,
  type WriteIdentity,
} from '../stores/ledger/operations/writes.js';
import { Blocked } from './blocked.js';
import { sameWriteInDoubt } from './write-identity.js';

export interface AllowedWrite extends NewWrite {
  /**
   * The earlier writes whose responses were lost, and that this write retries with the same idempotency key.
   */
  retries: OpenWrite[];
  /** Whether Writ has just generated the idempotency key. */
  isKeyNew?: boolean;
}

/** How a write ended. `lost` describes why the outcome is unknown, such as "no answer came". */
export type WriteEnd = 'answered' | 'refused' | { lost: string };

/** Records each write that one process sends through the proxy, and blocks a write that would repeat one in doubt. */
export class WriteGuard {
  static readonly #open = new Set<WriteGuard>();
  readonly #inFlight = new Map<AllowedWrite, () => void>();
  readonly #allEnded = new Set<Promise<void>>();
  /** Write results that are not in the ledger yet. No other write is sent until they are. */
  readonly #unsaved = new Map<AllowedWrite, WriteEnd>();
  /** Writes that are being checked, or are allowed and not in the ledger yet, by id. */
  readonly #starting = new Map<string, NewWrite>();
  #saving: Promise<void> = Promise.resolve();

  constructor(
    private readonly ledger: Ledger,
    private readonly operation: Operation,
    private readonly wakeReconciliation: (operation: OperationReference) => Promise<void>,
  ) {}

  /** The operation's writes that have reached one of this worker's proxies, and are not in the ledger yet. */
  static startingWritesOf(operationKey: string): Write[] {
    return [...WriteGuard.#open]
      .filter(({ operation }) => operation.key === operationKey)
      .flatMap((guard) => [...guard.#starting.values()])
      .map((write) => ({ ...write, operationKey, state: 'sent' }));
  }

  /**
   * Throws `Blocked` if the write must not be sent. Otherwise the caller must call `end` later. `ownKey` is the
   * idempotency key that the process supplied, if any.
   */
  async allow(
    identity: WriteIdentity,
    { method, url }: EgressEvent,
    declared: HttpTarget['idempotency'],
    ownKey: string | undefined,
    signal: AbortSignal,
  ): Promise<AllowedWrite> {
    const write = { ...identity, id: randomUUID(), method, url };
    // Check identical writes one at a time. After the worker has been frozen, a request and its retry can
    // arrive together, and both would pass because neither is in the ledger yet.
    await poll(() => this.#tryToStart(write), signal);
    return this.#judge(write, declared, ownKey, signal).catch((error) => {
      this.#starting.delete(write.id);
      throw error;
    });
  }

  #tryToStart(write: NewWrite): boolean {
    const isSame = ({ endpoint, body }: WriteIdentity): boolean =>
      endpoint === write.endpoint && body !== undefined && body === write.body;
    if ([...this.#starting.values()].some(isSame)) return false;
    this.#starting.set(write.id, write);
    WriteGuard.#open.add(this);
    return true;
  }

  async #judge(
    write: NewWrite,
    declared: HttpTarget['idempotency'],
    ownKey: string | undefined,
    signal: AbortSignal,
  ): Promise<AllowedWrite> {
    const doubts = await poll(() => this.#doubtsLike(write), signal);
    const blocking = doubts.find((doubt) => !this.#mayRetry(doubt, write, declared));
    if (blocking) throw new Blocked('write_in_doubt', { detail: sameWriteInDoubt(blocking.operationId) });
    const first = doubts[0]?.idempotency;
    if (first) {
      const retries = doubts.filter(({ idempotency }) => idempotency?.value === first.value);
      return { ...write, idempotency: first, retries };
    }
    await this.assertNoneLost(write.target).catch(async (error) => {
      if (error instanceof Blocked) await this.ledger.writes.recordBlocked(this.operation, write);
      throw error;
    });
    const idempotency = declared && { ...declared, value: ownKey || randomUUID(), since: Date.now() };
    return { ...write, idempotency, retries: [], isKeyNew: !ownKey };
  }

  /**
   * Throws `Blocked` if an earlier write of this operation to the target got no clear response, since the
   * target's state is then unknown.
   */
  async assertNoneLost(target: string): Promise<void> {
    const { key, operationId } = this.operation;
    await this.#save();
    const lost = await this.ledger.writes.findLostWriteTo(key, target);
    if (!lost) return;
    const detail = `Operation ${operationId} has a write to ${target} in doubt, so this one was not sent. Do not retry: read the target, and have a person run \`writ resolve ${operationId}\`. The write in doubt is ${lost.method} ${lost.url}`;
    throw new Blocked('write_in_doubt', { detail });
  }

  /** Records the write in the ledger. Call this just before the write is sent. */
  async begin(allowed: AllowedWrite): Promise<void> {
    const ended: Promise<void> = new Promise<void>((resolve) => this.#inFlight.set(allowed, resolve)).then(
      () => void this.#allEnded.delete(ended),
    );
    this.#allEnded.add(ended);
    const { retries, isKeyNew, ...write } = allowed;
    await this.ledger.writes.add(this.operation, write);
    this.#starting.delete(write.id);
  }

  async end(write: AllowedWrite, end: WriteEnd): Promise<void> {
    this.#starting.delete(write.id);
    const resolve = this.#inFlight.get(write);
    if (!resolve) return;
    this.#inFlight.delete(write);
    this.#unsaved.set(write, end);
    resolve();
    // If the ledger is down, retry in the background, so that the workload's response is not delayed. An
    // identical write from another process waits until this result is saved.
    await this.#save().catch(() => {
      const task = 'Recording the end of a write';
      retryThroughOutage(task, () => this.#save()).catch(logFailure(task));
    });
  }

  /** Call once every connection is closed. Resolves when the ledger has the result of each write. */
  async close(): Promise<void> {
    WriteGuard.#open.delete(this);
    await Promise.all(this.#allEnded);
    await this.#save();
  }

  /**
   * Returns the matching writes that are in doubt. Returns false, to make the caller wait, while an identical
   * write is in flight through a proxy: if that write's response is lost, the new write is a retry and must
   * not be sent blindly.
   */
  async #doubtsLike(identity: WriteIdentity): Promise<OpenWrite[] | false> {
    await this.#save();
    const open = await this.ledger.writes.findMatchingOpenWrites(this.operation, identity);
    const isInFlight = ({ id, body, isInDoubt }: OpenWrite): boolean =>
      !isInDoubt && id !== ACTION_WRITE && body !== undefined && body === identity.body;
    return !open.some(isInFlight) && open.filter(({ isInDoubt }) => isInDoubt);
  }

  /**
   * Whether a write may be sent as a retry of a lost one, with the same idempotency key. The end user must be
   * the same, since a target may keep separate keys for each account.
   */
  #mayRetry(
    { idempotency, body, userId }: OpenWrite,
    retry: WriteIdentity,
    declared: HttpTarget['idempotency'],
  ): boolean {
    if (!idempotency || idempotency.header !== declared?.header) return false;
    const deadline = resendDeadline(idempotency.since, Math.min(idempotency.windowMs, declared.windowMs));
    return (
      body !== undefined &&
      body === retry.body &&
      userId === this.operation.identity.onBehalfOf &&
      Date.now() < deadline
    );
  }

  #save(): Promise<void> {
    const saveAll = async (): Promise<void> => {
      for (const [write, end] of this.#unsaved) {
        await this.#saveEnd(write, end);
        this.#unsaved.delete(write);
      }
    };
    this.#saving = this.#saving.then(saveAll, saveAll);
    return this.#saving;
  }

  async #saveEnd({ id, retries }: AllowedWrite, end: WriteEnd): Promise<void> {
    const { writes, operations } = this.ledger;
    const { key } = this.operation;
    if (typeof end === 'object') return writes.markLost(key, id, end.lost);
    await writes.markAnswered(key, id, end);
    // If a retry is refused, the original write stays in doubt, since it may still have taken effect.
    if (end === 'refused') return;
    for (const retried of retries) {
      await writes.markRetried(retried);
      const owner = await operations.get(retried.operationKey);
      // Wake the operation that sent the original write, if none of its writes is still lost. If Temporal is
      // down, `writ reconcile` or `writ sweep` does the same check later.
      if (isIn(owner, IN_DOUBT) && !owner.lostWrites)
        this.wakeReconciliation(owner).catch(
          logFailure(`Waking the reconciliation of operation ${owner.key}`),
        );
    }
  }
}
