import { type Host, type Quotas, quotaOf } from '../shared/placement.js';
import type { Candidate, Occupancy, Place } from '../stores/ledger/operations/queue.js';
import { placeOn } from './host-match.js';

/**
 * The start limit: how many of a tenant's operations may be starting at once, for each host. Starting an
 * operation keeps the worker's single thread busy, so a flood of starts would delay other tenants even with
 * slots free. The lower limit applies once the tenant has operations in the queue.
 */
const START_LIMIT = { inBurst: 4, whenQueueing: 1 };
/**
 * An operation stops counting as "starting" this long after it got its host, or this long after its action
 * began, whichever comes first.
 */
export const STARTING_FOR_MS = { afterPlacement: 1000, afterActionBegan: 250 };

/**
 * Whether an operation still counts against its tenant's start limit. After it finishes, it counts for as
 * long again as it ran, to cover its clean-up and give other tenants a turn.
 */
function isStarting({ placedAt, startedAt, finishedAt }: Occupancy['recentlyPlaced'][number]): boolean {
  const ageOf = (time: string): number => Date.now() - Date.parse(time);
  if (finishedAt) return ageOf(finishedAt) < ageOf(placedAt) / 2;
  return !startedAt || ageOf(startedAt) < STARTING_FOR_MS.afterActionBegan;
}

const runKeyOf = ({ tenant, runId }: Pick<Candidate, 'tenant' | 'runId'>): string => `${tenant}/${runId}`;

/**
 * Decides which operations run next, and on which hosts, from one reading of what is running. Each running
 * operation takes a slot, which is one unit of its host's capacity. A "run" is the operations that share a
 * `runId`. The scheduler changes only its own counts: the caller stores its decisions.
 */
export class Scheduler {
  /** How many operations run for each tenant, run and host, and how many each tenant is starting. */
  readonly #counts = new Map<string, number>();

  constructor(
    private readonly hosts: Host[],
    private readonly quotas: Quotas,
    readonly occupancy: Occupancy,
  ) {
    for (const operation of occupancy.running) this.#occupy(operation, operation.host);
    for (const { tenant } of occupancy.recentlyPlaced.filter(isStarting)) this.#add(`starts ${tenant}`);
  }

  runningCountOf(tenant: string): number {
    return this.#countOf(`tenant ${tenant}`);
  }

  /** Whether the tenant is under its quota and its start limit, and some host has a free slot. */
  hasRoomFor(tenant: string): boolean {
    return (
      this.runningCountOf(tenant) < quotaOf(this.quotas, tenant).running &&
      this.hosts.some((host) => host.state === 'up' && this.#loadOf(host) < 1) &&
      !this.isAtStartLimit(tenant)
    );
  }

  /** Whether the tenant's next start must wait a moment, so that other tenants get a turn. */
  isAtStartLimit(tenant: string): boolean {
    const { waitingTenants, activeTenants } = this.occupancy;
    const { running, queued } = quotaOf(this.quotas, tenant);
    const { run } = this.quotas;
    // The limit applies only while another tenant is active, and only if the queue quota is at least the
    // running quota. With a smaller queue, holding operations back would fill it and get requests refused.
    const canWait = queued >= running && (run.queued ?? queued) >= (run.running ?? running);
    if (!canWait || activeTenants.every((other) => other === tenant)) return false;
    const perHost = waitingTenants.includes(tenant) ? START_LIMIT.whenQueueing : START_LIMIT.inBurst;
    const hosts = this.hosts.filter(({ state }) => state === 'up').length;
    return hosts > 0 && this.#countOf(`starts ${tenant}`) >= perHost * hosts;
  }

  /** Takes a slot on the least loaded suitable host. Returns undefined if the candidate has to wait. */
  place(candidate: Candidate): Place | undefined {
    const { tenant, requirements, isUrgent } = candidate;
    const isRunFull =
      this.#countOf(`run ${runKeyOf(candidate)}`) >= (this.quotas.run.running ?? Number.POSITIVE_INFINITY);
    if (!isUrgent && (isRunFull || !this.hasRoomFor(tenant))) return undefined;
    const acceptsCandidate = (host: Host): boolean =>
      isUrgent ||
      (this.#loadOf(host) < 1 && (requirements.host === host.id || !(host.isDraining || host.isLowOnDisk)));
    const [place] = this.hosts
      .filter((host) => host.state === 'up' && acceptsCandidate(host))
      .sort((a, b) => Number(a.isDraining) - Number(b.isDraining) || this.#loadOf(a) - this.#loadOf(b))
      .flatMap((host) => placeOn(host, requirements) ?? []);
    if (!place || isUrgent) return place;
    this.#occupy(candidate, place.host);
    this.#add(`starts ${tenant}`);
    return place;
  }

  /**
   * Repeatedly gives a slot to the tenant with the fewest running operations, for that tenant's oldest
   * operation that a host can take. Returns each chosen operation with its host.
   */
  placeAll<Waiting extends Candidate>(oldestFirst: Waiting[]): [Waiting, Place][] {
    const queues = new Map<string, Waiting[]>();
    for (const candidate of oldestFirst) {
      const queue = queues.get(candidate.tenant) ?? [];
      queue.push(candidate);
      queues.set(candidate.tenant, queue);
    }
    for (const queue of queues.values()) queue.reverse();
    const placed: [Waiting, Place][] = [];
    while (queues.size > 0) {
      const tenant = [...queues.keys()].reduce((a, b) =>
        this.runningCountOf(b) < this.runningCountOf(a) ? b : a,
      );
      const next = queues.get(tenant)?.pop();
      const place = next && this.place(next);
      if (!next) queues.delete(tenant);
      else if (place) placed.push([next, place]);
    }
    return placed;
  }

  #loadOf({ id, slots }: Host): number {
    return this.#countOf(`host ${id}`) / slots;
  }

  #occupy(candidate: Pick<Candidate, 'tenant' | 'runId'>, host: string): void {
    for (const name of [`tenant ${candidate.tenant}`, `run ${runKeyOf(candidate)}`, `host ${host}`])
      this.#add(name);
  }

  #countOf(name: string): number {
    return this.#counts.get(name) ?? 0;
  }

  #add(name: string): void {
    this.#counts.set(name, this.#countOf(name) + 1);
  }
}
