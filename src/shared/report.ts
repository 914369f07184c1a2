import type { Status } from './observation.js';
import type { Grant } from './ticket.js';

export interface Prices {
  currency: string;
  operation?: number;
  cpuHour?: number;
  memoryGbHour?: number;
  egressGb?: number;
  artifactGb?: number;
}

export interface ReportWindow {
  since: string;
  until: string;
  /** Absent for a report of every tenant. */
  tenant?: string;
  risk?: Grant['risk'];
}

/** The median and the 95th percentile of `count` measurements. */
export interface Spread {
  p50: number;
  p95: number;
  count: number;
}

/** Statistics for a group of the window's operations. A figure with no data is absent. */
export interface Figures {
  statuses: Partial<Record<Status, number>>;
  operations: number;
  /** The share that was verified, of the operations that started and are no longer running. */
  verifiedRate?: number;
  readyMs?: Spread;
  cancelMs?: Spread;
  cost?: number;
  costPerVerified?: number;
}

/** What needs an operator's attention now, even if it began before the window. */
export const concernKinds = ['unknown', 'unsaved', 'residual'] as const;

export interface Concern {
  kind: (typeof concernKinds)[number];
  tenant: string;
  /** An operationId, or an environment's id. */
  id: string;
  since: string;
  detail: string;
  risk?: Grant['risk'];
}

export interface Report {
  version: 1;
  window: ReportWindow;
  madeAt: string;
  currency: string;
  total: Figures;
  bucketMs: number;
  buckets: (Figures & { at: string })[];
  tenants: (Figures & { name: string })[];
  risks: (Figures & { name: string })[];
  /** The oldest hundred of each kind. */
  concerns: Record<Concern['kind'], { count: number; oldest: Concern[] }>;
  /** Only in a report of every tenant, since a stray sandbox has no known tenant. */
  straySandboxes?: number;
  /** The twenty hosts with the most blocked requests. */
  blockedHosts: { host: string; requests: number }[];
}
