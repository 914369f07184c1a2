import { type Host, providerOn, type Quotas, quotaOf, type Wants } from './placement.js';

export interface Claimant {
  tenant: string;
  runId: string;
  wants: Wants;
  /** It stops something or finishes something, so no quota and no full host holds it up. */
  isUrgent: boolean;
}

export interface Place {
  host: string;
  provider: string;
}

const runOf = ({ tenant, runId }: Pick<Claimant, 'tenant' | 'runId'>): string => `${tenant}/${runId}`;

/** Decides who runs next, and where, from one reading of who runs now. */
export class Seating {
  readonly #running = new Map<string, number>();

  constructor(
    private readonly hosts: Host[],
    private readonly quotas: Quotas,
    seated: { tenant: string; runId: string; host: string }[],
  ) {
    for (const one of seated) this.#count(one, one.host);
  }

  runningOf(tenant: string): number {
    return this.#running.get(`tenant ${tenant}`) ?? 0;
  }

  hasRoomFor(tenant: string): boolean {
    return (
      this.runningOf(tenant) < quotaOf(this.quotas, tenant).running &&
      this.hosts.some((host) => host.state === 'up' && this.#loadOf(host) < 1)
    );
  }

  /** Takes a place on the least loaded host that can serve. Undefined if it has to wait. */
  seat(claimant: Claimant): Place | undefined {
    const { tenant, wants, isUrgent } = claimant;
    const isRunFull =
      (this.#running.get(`run ${runOf(claimant)}`) ?? 0) >=
      (this.quotas.run.running ?? Number.POSITIVE_INFINITY);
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
    if (place && !isUrgent) this.#count(claimant, place.host);
    return place;
  }

  /** Each free place goes to the tenant that has the fewest, and there to whoever has waited longest and fits. */
  seatAll<Waiting extends Claimant>(oldestFirst: Waiting[]): [Waiting, Place][] {
    const lines = new Map<string, Waiting[]>();
    for (const one of oldestFirst)
      lines
        .set(one.tenant, lines.get(one.tenant) ?? [])
        .get(one.tenant)
        ?.push(one);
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
    return (this.#running.get(`host ${id}`) ?? 0) / slots;
  }

  #count(claimant: Pick<Claimant, 'tenant' | 'runId'>, host: string): void {
    for (const name of [`tenant ${claimant.tenant}`, `run ${runOf(claimant)}`, `host ${host}`])
      this.#running.set(name, (this.#running.get(name) ?? 0) + 1);
  }
}
