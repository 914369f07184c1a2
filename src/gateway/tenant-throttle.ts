import { setTimeout as sleep } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { isUrgent } from '../request/persistent-environment.js';
import type { CapabilityCall, ExecutionRequest } from '../request/request.js';
import { queueFull } from '../scheduling/queue.js';
import { WritError } from '../shared/errors.js';
import { quotaOf } from '../shared/placement.js';
import type { GatewayDependencies } from './dependencies.js';

/** How many of one tenant's requests this gateway processes at once. */
const CONCURRENCY = 8;
/**
 * The limit for a tenant whose operations are already queued for a host. More concurrency would only lengthen
 * that queue.
 */
const CONCURRENCY_WITH_BACKLOG = 1;
const MAX_PENDING = 2000;
/** A tenant counts as active for this long after its last request. */
const ACTIVE_FOR_MS = 2000;
const MAX_PAUSE_MS = 250;

/**
 * Throttles requests per tenant, so that a flood from one tenant cannot starve the others of gateway and
 * worker time.
 */
export class TenantThrottle {
  readonly #limiters = new Map<string, { limiter: LimitFunction; lastTookMs: number }>();
  /** The latest request from any tenant with no queued operations. */
  #lastWithoutBacklog = { tenant: '', at: 0 };

  constructor(private readonly deps: Pick<GatewayDependencies, 'ledger' | 'quotas'>) {}

  /**
   * Runs `work` when the tenant's turn comes. Throws `quota_exceeded` early if the tenant's queue is full,
   * which saves issuing a ticket and starting a workflow for a request that would be rejected.
   */
  async run<T>(
    tenant: string,
    request: ExecutionRequest | CapabilityCall,
    work: () => Promise<T>,
  ): Promise<T> {
    if (isUrgent(request)) return work();
    const state = this.#limiters.get(tenant) ?? { limiter: pLimit(CONCURRENCY), lastTookMs: 0 };
    const { limiter } = state;
    this.#limiters.set(tenant, state);
    if (limiter.pendingCount >= MAX_PENDING)
      throw new WritError(
        'quota_exceeded',
        `Tenant ${tenant} has ${MAX_PENDING} requests at this gateway. Send fewer at once.`,
      );
    return limiter(async () => {
      const { ledger, quotas } = this.deps;
      const queuedCount = await ledger.queue.countWaiting(tenant);
      limiter.concurrency = queuedCount > 0 ? CONCURRENCY_WITH_BACKLOG : CONCURRENCY;
      const isFull = queuedCount > 0 && queuedCount >= quotaOf(quotas, tenant).queued;
      if (isFull && !(await ledger.operations.find(tenant, request.operationId)))
        throw queueFull(`Tenant ${tenant}`, queuedCount);
      const { tenant: otherTenant, at } = this.#lastWithoutBacklog;
      // While another tenant is active, a tenant with a backlog pauses for as long as its last request took,
      // which limits it to about half of the gateway's time.
      if (queuedCount === 0) this.#lastWithoutBacklog = { tenant, at: Date.now() };
      else if (otherTenant !== tenant && Date.now() - at < ACTIVE_FOR_MS)
        await sleep(Math.min(state.lastTookMs, MAX_PAUSE_MS));
      const began = performance.now();
      return work().finally(() => {
        state.lastTookMs = performance.now() - began;
      });
    });
  }
}
