import { cpSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { loadConfig } from '../config/config.js';
import { ensureHome, type Home, locateHome } from '../config/home.js';
import { isWithin } from '../sandboxes/host-paths.js';
import { WritError } from '../shared/errors.js';
import { countOf, oneLine } from '../shared/text.js';
import { now } from '../stores/ledger/database/tables.js';
import { writeState } from '../stores/private-file.js';
import {
  type BackupManifest,
  configFilesOf,
  configuredPathsOf,
  MANIFEST_FILE,
  refuse,
} from './backup-layout.js';
import { copyState } from './copy-state.js';

/**
 * Backs up the home, even while the stack runs. backup.json is written last and `restore` requires it, so an
 * interrupted backup cannot be restored by mistake.
 */
export async function backUp(home: Home, folder: string): Promise<BackupManifest> {
  const config = loadConfig(home);
  if (config.ledger.postgres)
    throw refuse(
      'This covers the embedded stack, and the ledger is in PostgreSQL. Use pg_dump: see docs/tenants.md.',
    );
  if (!existsSync(home.ledger)) throw refuse(`${home.root} holds no ledger. Check WRIT_HOME.`);
  const copy = locateHome(folder);
  if (isWithin(copy.root, home.root)) throw refuse(`${folder} lies in the home. Give a folder outside it.`);
  if (existsSync(copy.root) && readdirSync(copy.root).length > 0)
    throw refuse(`${folder} is not empty. Give a new folder.`);
  ensureHome(copy);
  for (const name of readdirSync(copy.root)) rmSync(join(copy.root, name), { recursive: true });
  const manifest = { createdAt: now(), hasArtifacts: !config.artifacts.s3 };
  const configuredPaths = Object.entries(configuredPathsOf(config, home)) as [
    keyof Home,
    string | undefined,
  ][];
  const store = manifest.hasArtifacts ? (config.artifacts.folder ?? home.artifacts) : undefined;
  const missing = copyState(home, copy, store);
  for (const name of configFilesOf(home))
    if (join(home.root, name) !== config.artifacts.folder)
      cpSync(join(home.root, name), join(copy.root, name), {
        recursive: true,
        dereference: true,
        // MicroVM images are large, and can be built again.
        filter: (path) => path !== config.sandbox.microvm.folder,
      });
  for (const [name, path] of configuredPaths)
    if (name !== 'artifacts' && path && existsSync(path)) cpSync(path, copy[name], { dereference: true });
  writeState(join(copy.root, MANIFEST_FILE), manifest);
  if (missing.length === 0) return manifest;
  throw new WritError(
    'not_found',
    `The backup in ${folder} can be restored, but lacks ${countOf(missing.length, 'artifact')} that the artifact store has lost: ${oneLine(missing.join(', '), 600)}. Back up again once a purge under way has ended, or once the content of an earlier store is copied across.`,
  );
}
