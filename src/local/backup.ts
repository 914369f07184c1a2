import { cpSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { basename, join, relative, resolve } from 'node:path';
import { type Config, loadConfig } from '../config/config.js';
import { ensureHome, type Home, locateHome } from '../config/home.js';
import { fenceRestored, type RestoreReport } from '../operation/recovery/after-restore.js';
import { WritError } from '../shared/errors.js';
import { countOf, oneLine } from '../shared/text.js';
import {
  type RevokedAccess,
  readRevokedAccess,
  revokeAgain,
} from '../stores/ledger/access/revoked-access.js';
import { checkpointSqlite, openSqlite } from '../stores/ledger/database/sqlite.js';
import { now, timeIn } from '../stores/ledger/database/tables.js';
import { openLedger } from '../stores/ledger/ledger.js';
import { readState, writeState } from '../stores/private-file.js';
import { openConfiguredLedger } from '../workers/open-ledger.js';
import { copyState } from './copy-state.js';
import { withStackLock } from './stack.js';
import { stackStatus } from './status.js';

const MANIFEST_FILE = 'backup.json';
const HOST_ALIVE_WINDOW_MS = 10_000;
const REPLACED_PREFIX = 'replaced-';

/** The content of a backup's backup.json. */
interface BackupManifest {
  createdAt: string;
  /** False when the artifacts are in S3. */
  hasArtifacts: boolean;
}

const refuse = (message: string): WritError => new WritError('invalid_request', message);

/** The paths that writ.yaml can move out of the home. A backup stores each under its default name. */
const configuredPathsOf = ({ secrets, audit, temporal, artifacts }: Config, home: Home): Partial<Home> => ({
  secretKey: secrets.keyFile,
  auditKey: audit.keyFile,
  historyKey: temporal.keyFile,
  artifacts: artifacts.s3 ? undefined : (artifacts.folder ?? home.artifacts),
});

/**
 * The names in the home that are not runtime state: the keys, writ.yaml and the operator's own files, such as
 * policies.
 */
function configFilesOf(home: Home): string[] {
  const { run, staging, uploads, spool, sandboxes, packages, logs, artifacts } = home;
  const isState = (path: string): boolean =>
    [run, staging, uploads, spool, sandboxes, packages, logs, artifacts].includes(path) ||
    [home.ledger, home.temporalDatabase, join(home.root, REPLACED_PREFIX)].some((start) =>
      path.startsWith(start),
    );
  return readdirSync(home.root).filter((name) => name !== MANIFEST_FILE && !isState(join(home.root, name)));
}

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
  if (!relative(home.root, copy.root).startsWith('..'))
    throw refuse(`${folder} lies in the home. Give a folder outside it.`);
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

/** Restores a backup. The home's existing files are moved aside, never deleted, and its sandboxes are kept. */
export async function restore(
  home: Home,
  folder: string,
  { force = false },
): Promise<RestoreReport & BackupManifest & { replaced?: string }> {
  const copy = locateHome(folder);
  const manifest = readState<BackupManifest>(join(copy.root, MANIFEST_FILE));
  if (!manifest || copy.root === home.root)
    throw refuse(`${folder} is not a whole backup. Give the folder that \`writ backup\` wrote.`);
  ensureHome(home);
  return withStackLock(home, async () => {
    if (stackStatus(home)) throw refuse('The stack is running. Stop it with `writ down` first.');
    if (existsSync(home.ledger) && !force)
      throw refuse(
        `${home.root} has a ledger, which may know of work that the backup does not. Add --force to move it aside.`,
      );
    const config = loadConfig(copy);
    const draft = join(home.staging, basename(home.ledger));
    const report = await fencedCopy(copy.ledger, draft, manifest, home);
    const replaced = moveAside(home, configFilesOf(copy));
    for (const name of configFilesOf(copy))
      cpSync(join(copy.root, name), join(home.root, name), { recursive: true });
    for (const [name, path] of Object.entries(configuredPathsOf(config, copy)) as [
      keyof Home,
      string | undefined,
    ][]) {
      const isInside = path && !relative(copy.root, path).startsWith('..');
      if (path && existsSync(copy[name]))
        cpSync(copy[name], isInside ? resolve(home.root, relative(copy.root, path)) : path, {
          recursive: true,
          force: false,
        });
    }
    if (existsSync(copy.temporalDatabase)) cpSync(copy.temporalDatabase, home.temporalDatabase);
    renameSync(draft, home.ledger);
    return { ...manifest, ...report, replaced };
  });
}

/**
 * Makes a ledger safe to use after another tool, such as pg_restore, has restored it. Operations that were in
 * flight at the backup may have run since, so this keeps them from being sent again ("fences" them). It must
 * run before any worker starts.
 */
export async function fenceInPlace(home: Home): Promise<RestoreReport> {
  ensureHome(home);
  const { database, ledger } = await openConfiguredLedger(home, loadConfig(home));
  try {
    const live = (await ledger.hosts.all()).find(({ seenAt }) => seenAt > timeIn(-HOST_ALIVE_WINDOW_MS));
    if (live)
      throw refuse(`Host ${live.name} was seen a moment ago. Stop every worker, wait 10 s, and try again.`);
    // Assume that every sandbox still exists. Each host's periodic clean-up finds the missing ones later.
    return await fenceRestored(database, ledger, undefined, () => true);
  } finally {
    await ledger.close();
  }
}

/** What the home's own ledger has revoked. Undefined if there is no ledger, or it is too damaged to read. */
async function revokedIn(home: Home, backedUpAt: string): Promise<RevokedAccess | undefined> {
  if (!existsSync(home.ledger)) return undefined;
  try {
    const database = openSqlite(home.ledger);
    return await readRevokedAccess(database, backedUpAt).finally(() => database.destroy());
  } catch {
    // A damaged ledger is the usual reason to restore, so go on. `writ restore` then warns that revocations are lost.
    return undefined;
  }
}

/**
 * Copies a backup's ledger to `draft`, keeps its in-flight operations from being sent again, and keeps revoked
 * tokens and profiles from becoming valid again.
 */
async function fencedCopy(
  from: string,
  draft: string,
  { createdAt }: BackupManifest,
  home: Home,
): Promise<RestoreReport> {
  for (const suffix of ['', '-wal', '-shm']) rmSync(draft + suffix, { force: true });
  cpSync(from, draft);
  const database = openSqlite(draft);
  const ledger = await openLedger(database);
  const report = await fenceRestored(database, ledger, createdAt, ({ provider, sandboxId }) =>
    existsSync(join(home.sandboxes, provider, 'live', sandboxId)),
  );
  const revoked = await revokedIn(home, createdAt);
  if (revoked && revoked.installationId === (await ledger.settings.get('installationId'))) {
    await revokeAgain(ledger, revoked);
    report.purgedTenants = revoked.purgedTenants;
  }
  await checkpointSqlite(database);
  await ledger.close();
  return report;
}

function moveAside(home: Home, incoming: string[]): string | undefined {
  const isDatabase = (name: string): boolean =>
    [home.ledger, home.temporalDatabase].some((file) => name.startsWith(basename(file)));
  const names = readdirSync(home.root).filter((name) => isDatabase(name) || incoming.includes(name));
  if (names.length === 0) return undefined;
  const aside = join(home.root, REPLACED_PREFIX + now().replace(/\W/g, ''));
  mkdirSync(aside);
  for (const name of names) renameSync(join(home.root, name), join(aside, name));
  return aside;
}
