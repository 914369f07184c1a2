import { type Host, providerOn, type Quotas, quotaOf, type Requirements } from '../shared/placement.js';

export interface Candidate {
  tenant: string;
  runId: string;
  wants: Requirements;
  /** It stops something or finishes something, so no quota and no full host holds it up. */
  isUrgent: boolean;
}

export interface Place {
  host: string;
  provider: string;
}

export interface Occupancy {
  seated: { tenant: string; runId: string; host: string }[];
  /** Those that were placed within `STARTING_FOR_MS.sincePlaced`. */
  recent: { tenant: string; placedAt: string | null; armedAt: string | null; finishedAt: string | null }[];
  /** The tenants that have work in the queue. */
  queueing: string[];
  /** Two of the tenants that were given a place lately, which is enough to tell whether one is alone. */
  active: string[];
}

/** A start takes a worker's one thread, which no count of slots shares out. So many of a tenant's at once, per host: */
const STARTS = { inBurst: 4, whenQueueing: 1 };
export const STARTING_FOR_MS = { sincePlaced: 1000, sinceArmed: 250 };

/** One that has ended counts for as long again, which covers its clean-up and leaves the others a gap. */
function isStarting({ placedAt, armedAt, finishedAt }: Occupancy['recent'][number]): boolean {
  const ageOf = (time: string | null): number => (time ? Date.now() - Date.parse(time) : 0);
  return finishedAt ? ageOf(finishedAt) < ageOf(placedAt) / 2 : ageOf(armedAt) < STARTING_FOR_MS.sinceArmed;
}

const runOf = ({ tenant, runId }: Pick<Candidate, 'tenant' | 'runId'>): string => `${tenant}/${runId}`;

/** Decides who runs next, and where, from one reading of who runs now. */
export class Scheduler {
  /** What runs for each tenant, run and host, and how many of a tenant's are starting. */
  readonly #counts = new Map<string, number>();

  constructor(
    private readonly hosts: Host[],
    private readonly quotas: Quotas,
    readonly occupancy: Occupancy,
  ) {
    for (const one of occupancy.seated) this.#occupy(one, one.host);
    for (const { tenant } of occupancy.recent.filter(isStarting)) this.#add(`starts ${tenant}`);
  }

  runningOf(tenant: string): number {
    return this.#countOf(`tenant ${tenant}`);
  }

  hasRoomFor(tenant: string): boolean {
    return (
      this.runningOf(tenant) < quotaOf(this.quotas, tenant).running &&
      this.hosts.some((host) => host.state === 'up' && this.#loadOf(host) < 1) &&
      !this.isPaced(tenant)
    );
  }

  /** Whether its next start has to wait a moment, for the sake of other tenants. */
  isPaced(tenant: string): boolean {
    const { queueing, active } = this.occupancy;
    const { running, queued } = quotaOf(this.quotas, tenant);
    const { run } = this.quotas;
    // Waiting for the pace must never be what gets a request refused.
    const canWait = queued >= running && (run.queued ?? queued) >= (run.running ?? running);
    if (!canWait || active.every((other) => other === tenant)) return false;
    const perHost = queueing.includes(tenant) ? STARTS.whenQueueing : STARTS.inBurst;
    const hosts = this.hosts.filter(({ state }) => state === 'up').length;
    return hosts > 0 && this.#countOf(`starts ${tenant}`) >= perHost * hosts;
  }

  /** Takes a place on the least loaded host that can serve. Undefined if it has to wait. */
  seat(candidate: Candidate): Place | undefined {
    const { tenant, wants, isUrgent } = candidate;
    const isRunFull =
      this.#countOf(`run ${runOf(candidate)}`) >= (this.quotas.run.running ?? Number.POSITIVE_INFINITY);
    if (!isUrgent && (isRunFull || !this.hasRoomFor(tenant))) return undefined;
    const isOpen = (host: Host): boolean =>
      isUrgent ||
      (this.#loadOf(host) < 1 && (wants.host === host.id || !(host.isDraining || host.isLowOnDisk)));
    const [place] = this.hosts
      .filter((host) => host.state === 'up' && isOpen(host))
      .sort((a, b) => Number(a.isDraining) - Number(b.isDraining) || this.#loadOf(a) - this.#loadOf(b))
      .flatMap((host) => {
        const provider = providerOn(host, wants);
        return provider === undefined ? [] : [{ host: host.id, provider }];
      });
    if (!place || isUrgent) return place;
    this.#occupy(candidate, place.host);
    this.#add(`starts ${tenant}`);
    return place;
  }

  /** Each free place goes to the tenant that has the fewest, and there to whoever has waited longest and fits. */
  seatAll<Waiting extends Candidate>(oldestFirst: Waiting[]): [Waiting, Place][] {
    const lines = new Map<string, Waiting[]>();
    for (const one of oldestFirst) {
      const line = lines.get(one.tenant) ?? [];
      line.push(one);
      lines.set(one.tenant, line);
    }
    for (const line of lines.values()) line.reverse();
    const seated: [Waiting, Place][] = [];
    while (lines.size > 0) {
      const tenant = [...lines.keys()].reduce((a, b) => (this.runningOf(b) < this.runningOf(a) ? b : a));
      const next = lines.get(tenant)?.pop();
      const place = next && this.seat(next);
      if (!next) lines.delete(tenant);
      else if (place) seated.push([next, place]);
    }
    return seated;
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
