import { cpSync, existsSync, mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { basename, join, relative, resolve } from 'node:path';
import { loadConfig } from '../config/config.js';
import { ensureHome, type Home, locateHome } from '../config/home.js';
import { fenceRestored, type RestoreReport } from '../operation/recovery/after-restore.js';
import { isWithin } from '../sandboxes/host-paths.js';
import {
  type RevokedAccess,
  readRevokedAccess,
  revokeAgain,
} from '../stores/ledger/access/revoked-access.js';
import { checkpointSqlite, openSqlite } from '../stores/ledger/database/sqlite.js';
import { now, timeIn } from '../stores/ledger/database/tables.js';
import { openLedger } from '../stores/ledger/ledger.js';
import { readState } from '../stores/private-file.js';
import { openConfiguredLedger } from '../workers/open-ledger.js';
import {
  type BackupManifest,
  configFilesOf,
  configuredPathsOf,
  MANIFEST_FILE,
  REPLACED_PREFIX,
  refuse,
} from './backup-layout.js';
import { withStackLock } from './stack.js';
import { stackStatus } from './status.js';

const HOST_ALIVE_WINDOW_MS = 10_000;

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
      const isInside = path && isWithin(resolve(path), copy.root);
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
