export const PURGE_TYPE = 'application/vnd.writ.purge.v1+json';

/** The files of an export. Each has one JSON document per line. */
export const exportParts = [
  'operations',
  'receipts',
  'approvals',
  'environments',
  'templates',
  'volumes',
  'secrets',
  'profiles',
  'artifacts',
] as const;
export type ExportPart = (typeof exportParts)[number];

export interface Page<Item> {
  items: Item[];
  /** Where the next page begins. Absent after the last. */
  next?: string;
}

/** The signed list of what a purge removed. It holds only hashes, counts and host names. */
export interface PurgeList {
  installation: string;
  tenant: string;
  startedAt: string;
  finishedAt: string;
  /** How many rows went from each table of the ledger. */
  rows: Record<string, number>;
  /** The SHA-256 of each stored file: artifacts, logs, snapshots, templates and volumes. */
  files: string[];
  workflowHistories: number;
  hostsCleaned: string[];
  /** Hosts that were away. They remove their caches and log lines when they return. */
  hostsPending: string[];
}
