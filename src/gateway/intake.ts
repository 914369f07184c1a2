import pLimit, { type LimitFunction } from 'p-limit';
import { WritError } from '../shared/errors.js';
import { isUrgent } from '../shared/lasting.js';
import { quotaOf } from '../shared/placement.js';
import type { CapabilityCall, ExecutionRequest } from '../shared/request.js';
import { queueFull } from '../stores/ledger/queue.js';
import type { GatewayDependencies } from './context.js';

/** How many of one tenant's requests are being judged at once, on this gateway. */
const AT_ONCE = 8;
/** A tenant that has work waiting gains nothing from being admitted sooner. */
const AT_ONCE_WHEN_QUEUEING = 1;
const LONGEST_LINE = 2000;

/** Keeps one tenant's flood of requests from taking the gateway's and the control worker's time from the others. */
export class Intake {
  readonly #lines = new Map<string, LimitFunction>();

  constructor(private readonly deps: Pick<GatewayDependencies, 'ledger' | 'quotas'>) {}

  /** It throws `quota_exceeded` for what admission would refuse, and spares that a ticket and a workflow. */
  async inTurn<T>(
    tenant: string,
    request: ExecutionRequest | CapabilityCall,
    work: () => Promise<T>,
  ): Promise<T> {
    if (isUrgent(request)) return work();
    const line = this.#lines.get(tenant) ?? pLimit(AT_ONCE);
    this.#lines.set(tenant, line);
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
      return work();
    });
  }
}
