import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { WritError } from '../shared/errors.js';
import { LEDGER_FORMAT } from '../stores/ledger/database/migrations.js';
import { type Member, Roster, SILENT_AFTER_MS } from '../stores/ledger/database/roster.js';

const SIGN_IN_EVERY_MS = 2000;

export const outdatedError = (): WritError =>
  new WritError(
    'state_incompatible',
    "A newer Writ is changing the ledger's format. Upgrade this process too.",
  );

/**
 * Keeps processes of two ledger formats from working at the same time. A newer process waits, before it
 * migrates, until the older ones have seen it and stopped. Hosts stop first, because they need the control
 * workers to finish their operations.
 */
export class RollingUpgrade {
  /** Counts the times that the last process with other workflow code has gone. */
  workflowChanges = 0;
  readonly #self: Member;
  readonly #left = new AbortController();
  #signingIn?: Promise<void>;
  #others: (Member & { isAlive: boolean })[] = [];
  #hasOtherWorkflows = false;
  #isWorking = false;
  #onSuperseded = (): void => {};
  #onMigrated = (): void => {};

  /** Resolves when this process should finish its work and stop, to let a newer one migrate. */
  readonly superseded = new Promise<void>((resolve) => {
    this.#onSuperseded = resolve;
  });
  /** Resolves if the ledger was migrated while this process was frozen or cut off. It must then do no more. */
  readonly migrated = new Promise<void>((resolve) => {
    this.#onMigrated = resolve;
  });

  private constructor(
    private readonly roster: Roster,
    private readonly log: Logger,
    isHost: boolean,
  ) {
    this.#self = { format: LEDGER_FORMAT, isHost, workflows: null };
  }

  /** Resolves when this process may open, and migrate, the ledger at `url`. */
  static async join(url: string, isHost: boolean, log: Logger): Promise<RollingUpgrade> {
    const { openPostgres } = await import('../stores/ledger/database/postgres.js');
    // A connection of its own, so that a busy pool cannot make this process look dead.
    const roster = new Roster(openPostgres(url, 1));
    await roster.create();
    const upgrade = new RollingUpgrade(roster, log, isHost);
    await upgrade.#awaitTurn().catch(async (error) => {
      await upgrade.leave();
      throw error;
    });
    upgrade.#signingIn = upgrade.#keepSigningIn();
    return upgrade;
  }

  /** Call this once the ledger is open, and before any work. `workflows` is the hash of this process's workflow code. */
  async begin(workflows: string | null): Promise<void> {
    this.#self.workflows = workflows;
    this.#isWorking = true;
    await this.#heartbeat();
  }

  async leave(): Promise<void> {
    this.#left.abort();
    await this.#signingIn;
    await this.roster.leave().catch((error) => this.log.warn(error));
  }

  get #seesNewer(): boolean {
    return this.#others.some(({ format, isAlive }) => isAlive && format > LEDGER_FORMAT);
  }

  async #awaitTurn(): Promise<void> {
    for (const began = performance.now(); ; await sleep(SIGN_IN_EVERY_MS)) {
      await this.#heartbeat();
      if (this.#seesNewer) throw outdatedError();
      // After an outage of the database every process looks dead, so each gets time for a heartbeat.
      const hasWaited = performance.now() - began > SILENT_AFTER_MS;
      const older = this.#others.filter(
        ({ format, isAlive }) => format < LEDGER_FORMAT && (isAlive || !hasWaited),
      );
      if (older.length === 0) return this.roster.forgetOlderThan(LEDGER_FORMAT);
      this.log.info(
        { processes: older.length },
        'Waiting for older processes to stop, before migrating the ledger',
      );
    }
  }

  async #keepSigningIn(): Promise<void> {
    const { signal } = this.#left;
    while (await sleep(SIGN_IN_EVERY_MS, true, { signal }).catch(() => false))
      await this.#heartbeat().catch((error) =>
        this.log.warn({ err: error }, 'Looking for a newer Writ failed'),
      );
  }

  async #heartbeat(): Promise<void> {
    this.#others = await this.roster.heartbeat(this.#self);
    if (!this.#isWorking) return;
    if ((await this.roster.ledgerFormat()) > LEDGER_FORMAT) return this.#onMigrated();
    const peers = this.#others.filter(({ format, isAlive }) => isAlive && format === LEDGER_FORMAT);
    if (this.#seesNewer && (this.#self.isHost || !peers.some(({ isHost }) => isHost))) this.#onSuperseded();
    const hasOtherWorkflows = peers.some(({ workflows }) => workflows && workflows !== this.#self.workflows);
    if (this.#hasOtherWorkflows && !hasOtherWorkflows) this.workflowChanges++;
    this.#hasOtherWorkflows = hasOtherWorkflows;
  }
}
