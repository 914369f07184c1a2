import { type Isolation, isolations } from './isolation.js';
import { ownValue } from './json.js';

/** What one of a host's sandbox providers supports. */
export interface Offer {
  provider: string;
  /** Absent when the provider does not work on the host. */
  isolation?: Isolation;
  features: string[];
  /** Why the provider does not work. */
  problem?: string;
}

/**
 * An `away` host has missed its heartbeats. A `lost` host stayed away for `host.lostAfter`, so its work was
 * moved or ended. A `gone` host was declared dead with `writ host forget`.
 */
export type HostState = 'up' | 'away' | 'lost' | 'gone';

export interface Host {
  id: string;
  name: string;
  state: HostState;
  /** How many operations the host runs at once. 0 while its worker drains before a stop. */
  slots: number;
  /** Best first. */
  offers: Offer[];
  /** A draining host takes no new work, except work that needs a sandbox that is already there. */
  isDraining: boolean;
  isLowOnDisk: boolean;
  startedAt: string;
  seenAt: string;
}

export interface HostListing extends Host {
  running: number;
  environments: number;
}

/** What an operation asks of a host. */
export interface Requirements {
  /** Set when the operation needs a new sandbox. */
  sandbox?: { isolation: Isolation; imageRef?: string; persistence?: string };
  /** The provider of a sandbox that exists, or existed. */
  provider?: string;
  /** The host that has that sandbox. */
  host?: string;
  /**
   * Set when the admitting worker is itself a host, and has checked that it can run the operation. For that
   * host, the scheduler uses this answer in place of the offers in the ledger, which may be out of date.
   */
  asked?: { host: string; provider?: string };
}

export interface TenantQuota {
  running: number;
  queued: number;
  environments: number;
}

export interface TenantLoad {
  /** The operations that hold a slot on a host. */
  running: number;
  queued: number;
  /** When the oldest queued operation was admitted. */
  waitingSince?: string;
}

export interface QueueListing extends TenantLoad {
  tenant: string;
  quota: TenantQuota;
}

export interface Quotas {
  tenant: TenantQuota;
  /** The quota for the operations that share a `runId`. */
  run: Partial<Omit<TenantQuota, 'environments'>>;
  tenants: Record<string, Partial<TenantQuota>>;
}

export const quotaOf = ({ tenant: usual, tenants }: Quotas, tenant: string): TenantQuota => ({
  ...usual,
  ...ownValue(tenants, tenant),
});

/** Why the offer falls short, or undefined if it meets the request. Isolation is never downgraded. */
export function shortfallOf(
  { isolation, features, problem = 'does not work' }: Offer,
  wanted: NonNullable<Requirements['sandbox']>,
): string | undefined {
  if (!isolation) return problem;
  if (isolations.indexOf(isolation) < isolations.indexOf(wanted.isolation))
    return `gives ${isolation} isolation, not ${wanted.isolation}`;
  if (wanted.persistence === 'memory' && !features.includes('memory'))
    return 'cannot keep running processes; `persistence: snapshot` keeps the files';
  return wanted.imageRef && !features.includes('images') ? 'cannot run images' : undefined;
}
