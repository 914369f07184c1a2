import { type Host, type Quotas, quotaOf } from '../shared/placement.js';
import type { Candidate, Occupancy, Place } from '../stores/ledger/operations/queue.js';
import { placeOn } from './host-match.js';

/**
 * How many of a tenant's operations may be starting at once, per host. A start keeps the worker's
 * single thread busy, and slots do not share that thread out between tenants.
 */
const STARTS = { inBurst: 4, whenQueueing: 1 };
export const STARTING_FOR_MS = { sincePlaced: 1000, sinceStarted: 250 };

/**
 * Whether an operation still counts against its tenant's start limit. A finished operation
 * counts for as long as it ran, to cover its clean-up and give other tenants a turn.
 */
function isStarting({ placedAt, startedAt, finishedAt }: Occupancy['recent'][number]): boolean {
  const ageOf = (time: string): number => Date.now() - Date.parse(time);
  if (finishedAt) return ageOf(finishedAt) < ageOf(placedAt) / 2;
  return !startedAt || ageOf(startedAt) < STARTING_FOR_MS.sinceStarted;
}

const runOf = ({ tenant, runId }: Pick<Candidate, 'tenant' | 'runId'>): string => `${tenant}/${runId}`;

/** Decides which operations run next, and on which hosts, from one snapshot of what is running. */
export class Scheduler {
  /** How many operations run for each tenant, run and host, and how many each tenant is starting. */
  readonly #counts = new Map<string, number>();

  constructor(
    private readonly hosts: Host[],
    private readonly quotas: Quotas,
    readonly occupancy: Occupancy,
  ) {
    for (const operation of occupancy.running) this.#occupy(operation, operation.host);
    for (const { tenant } of occupancy.recent.filter(isStarting)) this.#add(`starts ${tenant}`);
  }

  runningOf(tenant: string): number {
    return this.#countOf(`tenant ${tenant}`);
  }

  hasRoomFor(tenant: string): boolean {
    return (
      this.runningOf(tenant) < quotaOf(this.quotas, tenant).running &&
      this.hosts.some((host) => host.state === 'up' && this.#loadOf(host) < 1) &&
      !this.isAtStartLimit(tenant)
    );
  }

  /** Whether the tenant's next start must wait a moment, so that other tenants get a turn. */
  isAtStartLimit(tenant: string): boolean {
    const { queueing, active } = this.occupancy;
    const { running, queued } = quotaOf(this.quotas, tenant);
    const { run } = this.quotas;
    // Skip the limit where the queue quota is small, since waiting would get requests refused.
    const canWait = queued >= running && (run.queued ?? queued) >= (run.running ?? running);
    if (!canWait || active.every((other) => other === tenant)) return false;
    const perHost = queueing.includes(tenant) ? STARTS.whenQueueing : STARTS.inBurst;
    const hosts = this.hosts.filter(({ state }) => state === 'up').length;
    return hosts > 0 && this.#countOf(`starts ${tenant}`) >= perHost * hosts;
  }

  /** Takes a slot on the least loaded suitable host. Returns undefined if the candidate has to wait. */
  place(candidate: Candidate): Place | undefined {
    const { tenant, requirements, isUrgent } = candidate;
    const isRunFull =
      this.#countOf(`run ${runOf(candidate)}`) >= (this.quotas.run.running ?? Number.POSITIVE_INFINITY);
    if (!isUrgent && (isRunFull || !this.hasRoomFor(tenant))) return undefined;
    const isOpen = (host: Host): boolean =>
      isUrgent ||
      (this.#loadOf(host) < 1 && (requirements.host === host.id || !(host.isDraining || host.isLowOnDisk)));
    const [place] = this.hosts
      .filter((host) => host.state === 'up' && isOpen(host))
      .sort((a, b) => Number(a.isDraining) - Number(b.isDraining) || this.#loadOf(a) - this.#loadOf(b))
      .flatMap((host) => placeOn(host, requirements) ?? []);
    if (!place || isUrgent) return place;
    this.#occupy(candidate, place.host);
    this.#add(`starts ${tenant}`);
    return place;
  }

  /** Gives each free slot to the tenant with the fewest running operations, and to its oldest that fits. */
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
      const tenant = [...queues.keys()].reduce((a, b) => (this.runningOf(b) < this.runningOf(a) ? b : a));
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
    for (const name of [`tenant ${candidate.tenant}`, `run ${runOf(candidate)}`, `host ${host}`])
      this.#add(name);
  }

  #countOf(name: string): number {
    return this.#counts.get(name) ?? 0;
  }

  #add(name: string): void {
    this.#counts.set(name, this.#countOf(name) + 1);
  }
}
