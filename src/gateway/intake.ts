import { setTimeout as sleep } from 'node:timers/promises';
import pLimit, { type LimitFunction } from 'p-limit';
import { isUrgent } from '../request/persistent-environment.js';
import type { CapabilityCall, ExecutionRequest } from '../request/request.js';
import { queueFull } from '../scheduling/queue.js';
import { WritError } from '../shared/errors.js';
import { quotaOf } from '../shared/placement.js';
import type { GatewayDependencies } from './dependencies.js';

/** How many of one tenant's requests are being judged at once, on this gateway. */
const AT_ONCE = 8;
/** A tenant that has work waiting gains nothing from being admitted sooner. */
const AT_ONCE_WHEN_QUEUEING = 1;
const LONGEST_LINE = 2000;
/** Another tenant counts as present for this long after its last request. */
const PRESENT_FOR_MS = 2000;
const LONGEST_REST_MS = 250;

/** Keeps one tenant's flood of requests from taking the gateway's and the control worker's time from the others. */
export class Intake {
  readonly #lines = new Map<string, { line: LimitFunction; lastTookMs: number }>();
  /** The last request of a tenant that has no work waiting. */
  #lastModest = { tenant: '', at: 0 };

  constructor(private readonly deps: Pick<GatewayDependencies, 'ledger' | 'quotas'>) {}

  /** It throws `quota_exceeded` for what admission would refuse, and spares that a ticket and a workflow. */
  async inTurn<T>(
    tenant: string,
    request: ExecutionRequest | CapabilityCall,
    work: () => Promise<T>,
  ): Promise<T> {
    if (isUrgent(request)) return work();
    const own = this.#lines.get(tenant) ?? { line: pLimit(AT_ONCE), lastTookMs: 0 };
    const { line } = own;
    this.#lines.set(tenant, own);
    if (line.pendingCount >= LONGEST_LINE)
      throw new WritError(
        'quota_exceeded',
        `Tenant ${tenant} has ${LONGEST_LINE} requests at this gateway. Send fewer at once.`,
      );
    return line(async () => {
      const { ledger, quotas } = this.deps;
      const waiting = await ledger.queue.waitingOf(tenant);
      line.concurrency = waiting > 0 ? AT_ONCE_WHEN_QUEUEING : AT_ONCE;
      const isFull = waiting > 0 && waiting >= quotaOf(quotas, tenant).queued;
      if (isFull && !(await ledger.operations.find(tenant, request.operationId)))
        throw queueFull(`Tenant ${tenant}`, waiting);
      const { tenant: modest, at } = this.#lastModest;
      // While others are about, one with a backlog gets half of the time at most.
      if (waiting === 0) this.#lastModest = { tenant, at: Date.now() };
      else if (modest !== tenant && Date.now() - at < PRESENT_FOR_MS)
        await sleep(Math.min(own.lastTookMs, LONGEST_REST_MS));
      const began = performance.now();
      return work().finally(() => {
        own.lastTookMs = performance.now() - began;
      });
    });
  }
}
