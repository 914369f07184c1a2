export const PURGE_TYPE = 'application/vnd.writ.purge.v1+json';

/** Each is one file of an export, with one JSON document on each line. */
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

/** What a purge removed. It is signed, and names nothing but hashes, counts and hosts. */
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
  /** They remove their caches and log lines when they are back. */
  hostsPending: string[];
}
