import { giveUpHost, requeueUnsent } from '../../scheduling/host-failover.js';
import { logFailure } from '../../shared/background-failure.js';
import type { Host } from '../../shared/placement.js';
import { LedgerUnavailable } from '../../stores/ledger/database/outage.js';
import type { RoleContext } from './role.js';

export const WATCH_EVERY_MS = 1000;
const AWAY_AFTER_MS = 10_000;
/**
 * If two checks are further apart than this, every host's silence is timed from zero again, since this
 * process or the ledger may have been paused, and not the host.
 */
const LONGEST_GAP_MS = 5000;
const REPEAT_FAILOVER_MS = 30_000;

/**
 * Detects hosts whose heartbeats have stopped, and moves their work elsewhere. No clocks are compared across machines.
 */
export class HostWatch {
  readonly #lastHeartbeats = new Map<string, { seenAt: string; since: number }>();
  readonly #failedOverAt = new Map<string, number>();
  #checkedAt = 0;

  constructor(private readonly context: RoleContext) {}

  async check(): Promise<void> {
    const { deps, config, roles } = this.context;
    const all = await deps.ledger.hosts.all();
    const now = performance.now();
    if (now - this.#checkedAt > LONGEST_GAP_MS) this.#lastHeartbeats.clear();
    for (const host of all) {
      if (roles.includes('host') && host.id === deps.host.settings.id) continue;
      if (this.#lastHeartbeats.get(host.id)?.seenAt !== host.seenAt)
        this.#lastHeartbeats.set(host.id, { seenAt: host.seenAt, since: now });
      const silentMs = now - (this.#lastHeartbeats.get(host.id)?.since ?? now);
      // Declare a host lost only while another host is up. Otherwise its environments would be given up with
      // no host to take over its work.
      const isOverdue = silentMs > config.host.lostAfter && all.some(({ state }) => state === 'up');
      await this.#act(host, silentMs, isOverdue).catch((error) => {
        // Abort the check during a ledger outage, when hosts cannot record heartbeats. `#checkedAt` then
        // stays old, so a long outage is not counted as a host's silence.
        if (error instanceof LedgerUnavailable) throw error;
        logFailure(`Taking over from host ${host.name}`)(error);
      });
    }
    this.#checkedAt = performance.now();
  }

  async #act(host: Host, silentMs: number, isOverdue: boolean): Promise<void> {
    if (['lost', 'gone'].includes(host.state)) await this.#failOver(host);
    else if (host.state === 'away' && isOverdue) await this.#mark(host, 'lost');
    else if (silentMs > AWAY_AFTER_MS)
      await (host.state === 'up' ? this.#mark(host, 'away') : this.#requeue(host));
  }

  async #mark(host: Host, state: 'away' | 'lost'): Promise<void> {
    const { deps, log } = this.context;
    if (await deps.ledger.hosts.mark(host, state))
      log.warn({ host: host.id }, `Host ${host.name} is ${state}`);
  }

  async #requeue({ id }: Host): Promise<void> {
    const { deps, engine } = this.context;
    for (const operation of await requeueUnsent(deps.ledger, id)) await engine.signalMoved(operation);
  }

  async #failOver({ id, state, seenAt }: Host): Promise<void> {
    const { deps, engine } = this.context;
    const occasion = `${id} ${state} ${seenAt}`;
    const failedOverAt = this.#failedOverAt.get(occasion);
    if (failedOverAt !== undefined && performance.now() - failedOverAt < REPEAT_FAILOVER_MS) return;
    const { operations, environments } = await giveUpHost(deps.ledger, id);
    for (const operation of operations) await engine.signalMoved(operation);
    for (const { sandboxId } of environments) await engine.terminateTimer(sandboxId);
    if (state === 'gone' && failedOverAt === undefined) await this.#reconcileSendsOf(id);
    this.#failedOverAt.set(occasion, performance.now());
  }

  /**
   * Wakes the reconciliation of each write in doubt that this host was sending. A host that is gone for good
   * cannot send the write late, so a lookup can now decide whether the write happened.
   */
  async #reconcileSendsOf(hostId: string): Promise<void> {
    const { deps, engine } = this.context;
    for (const { key } of await deps.ledger.operations.unreleased()) {
      const operation = await deps.ledger.operations.get(key);
      if (operation.recovery?.silentSender === hostId) await engine.reconcile(operation);
    }
  }
}
