import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { Config } from '../config/config.js';
import type { Home } from '../config/home.js';
import { WritError } from '../shared/errors.js';

export const MANIFEST_FILE = 'backup.json';
export const REPLACED_PREFIX = 'replaced-';

/** The content of a backup's backup.json. */
export interface BackupManifest {
  createdAt: string;
  /** False when the artifacts are in S3. */
  hasArtifacts: boolean;
}

export const refuse = (message: string): WritError => new WritError('invalid_request', message);

/** The paths that writ.yaml can move out of the home. A backup stores each under its default name. */
export const configuredPathsOf = (
  { secrets, audit, temporal, artifacts }: Config,
  home: Home,
): Partial<Home> => ({
  secretKey: secrets.keyFile,
  auditKey: audit.keyFile,
  historyKey: temporal.keyFile,
  artifacts: artifacts.s3 ? undefined : (artifacts.folder ?? home.artifacts),
});

/**
 * The names in the home that are not runtime state: the keys, writ.yaml and the operator's own files, such as
 * policies.
 */
export function configFilesOf(home: Home): string[] {
  const { run, staging, uploads, spool, sandboxes, packages, logs, artifacts } = home;
  const isState = (path: string): boolean =>
    [run, staging, uploads, spool, sandboxes, packages, logs, artifacts].includes(path) ||
    [home.ledger, home.temporalDatabase, join(home.root, REPLACED_PREFIX)].some((start) =>
      path.startsWith(start),
    );
  return readdirSync(home.root).filter((name) => name !== MANIFEST_FILE && !isState(join(home.root, name)));
}
