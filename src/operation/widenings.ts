import { setTimeout as sleep } from 'node:timers/promises';
import { Blocked } from '../egress/blocked.js';
import type { Network } from '../egress/networks.js';
import { environmentKeyOf } from '../environments/dependencies.js';
import { grantsOf, mergeGrants, networkAccessOf } from '../request/network-access.js';
import { findWidening } from '../request/network-narrowing.js';
import type { Widening } from '../request/network-widening.js';
import { logFailure } from '../shared/background-failure.js';
import { hasCode } from '../shared/errors.js';
import { type NetworkRule, parseRule } from '../shared/network/rule.js';
import type { Step } from './step.js';
import { coversGrant } from './tickets.js';

const WATCH_AGAIN_MS = 1000;

/** The proxies that are open in this process, each with its environment's key. */
const followers = new Map<WideningFollower, string>();

/**
 * Gives the environment's running processes its current rules. An environment's operations all run on one host, so
 * all of its proxies are in this process.
 */
export async function refreshRunningNetworks(environmentKey: string): Promise<void> {
  const own = [...followers].filter(([, key]) => key === environmentKey);
  await Promise.all(own.map(([follower]) => follower.refresh()));
}

/**
 * Opens a process's network, and keeps its rules in step with the environment's widenings. `open` must have the
 * proxy call `beforeRequest`.
 */
export async function openFollowingWidenings(
  step: Step,
  open: (beforeRequest: () => Promise<void>) => Promise<Network>,
): Promise<Network> {
  let follower: WideningFollower | undefined;
  const network = await open(async () => follower?.assertNoneRevoked());
  const opened = new WideningFollower(step, network);
  follower = opened;
  const close = (): Promise<void> => {
    followers.delete(opened);
    opened.stop();
    return network.close();
  };
  // Register before reading the ledger, so that a widening in between is not missed.
  followers.set(opened, environmentKeyOf(step.operation));
  try {
    await opened.refresh();
  } catch (error) {
    await close();
    throw error;
  }
  return { ...network, close };
}

/** Applies widenings to the proxy of one process, and withdraws those whose ticket is revoked. */
class WideningFollower {
  /** The added rules, by ticket id. */
  readonly #applied = new Map<string, NetworkRule[]>();
  /** The tickets that were ever applied, so that a withdrawn one is not applied again. */
  readonly #seen = new Set<string>();
  readonly #stopped = new AbortController();

  constructor(
    private readonly step: Step,
    private readonly network: Network,
  ) {}

  async refresh(): Promise<void> {
    const { environments } = this.step.ledger;
    const environment = await environments.get(environmentKeyOf(this.step.operation));
    const before = this.#seen.size;
    for (const widening of await environments.wideningsOf(environment)) {
      const rules = this.#seen.has(widening.ticketId) ? [] : this.#newRulesOf(widening);
      if (rules.length === 0) continue;
      this.#seen.add(widening.ticketId);
      this.#applied.set(widening.ticketId, rules);
      this.#watch(widening.ticketId).catch(logFailure('Withdrawing network rules'));
    }
    if (this.#seen.size > before) await this.#apply();
  }

  /** Reads the ledger, so that no request starts under a widening after its revocation was confirmed. */
  async assertNoneRevoked(): Promise<void> {
    const { ledger, operation } = this.step;
    for (const ticketId of [...this.#applied.keys()]) {
      if (!(await ledger.revocations.hasAfterOutage(operation.tenant, ticketId))) continue;
      await this.#withdraw(ticketId);
      throw new Blocked('revoked', { detail: 'A ticket that widened its network was revoked.' });
    }
  }

  stop(): void {
    this.#stopped.abort();
  }

  /** The widening's rules that the process lacks. None if writ.yaml has since removed a target or raised its risk. */
  #newRulesOf({ rules, grant }: Widening): NetworkRule[] {
    const { network } = this.step.request.environment;
    const allow = rules.map(parseRule).filter((rule) => findWidening({ ...network, allow: [rule] }, network));
    try {
      const access = networkAccessOf(
        { ...network, mode: 'allowlist', allow },
        this.step.egress.settings.targets,
      );
      return access && coversGrant(grant, mergeGrants(grantsOf(access))) ? allow : [];
    } catch (error) {
      if (hasCode(error, 'invalid_request')) return [];
      throw error;
    }
  }

  async #watch(ticketId: string): Promise<void> {
    const { ledger, operation } = this.step;
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      // In a long ledger outage the session itself closes the connections, and blocks new requests.
      const isRevoked = await ledger.revocations
        .watch(operation.tenant, ticketId, signal)
        .catch(() => sleep(WATCH_AGAIN_MS, false));
      if (isRevoked) return this.#withdraw(ticketId);
    }
  }

  /** Closes all of the process's connections, since the proxy does not track which rule allowed each. */
  async #withdraw(ticketId: string): Promise<void> {
    if (!this.#applied.delete(ticketId)) return;
    const applying = this.#apply();
    this.network.disconnect?.();
    await applying;
  }

  async #apply(): Promise<void> {
    if (this.#stopped.signal.aborted) return;
    const { network } = this.step.request.environment;
    const allow = [...network.allow, ...[...this.#applied.values()].flat()];
    const access = networkAccessOf({ ...network, allow }, this.step.egress.settings.targets);
    if (access) await this.network.setAccess?.(access);
  }
}
