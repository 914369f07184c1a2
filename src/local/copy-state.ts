import { copyFileSync, existsSync, mkdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import Libsql from 'libsql';
import type { Home } from '../config/home.js';
import { hasErrno, WritError } from '../shared/errors.js';
import { blobKey } from '../stores/artifacts/blob-store.js';
import { copySqlite } from '../stores/sqlite-copy.js';

const MAX_ROUNDS = 20;

/**
 * Copies a running stack's databases, and the content of every artifact that the copied ledger lists. Returns
 * the URIs of artifacts whose content is missing from `store`.
 *
 * Retention may delete content after the ledger was copied. The next round then copies a newer ledger and
 * only the content that is new in it, so each round is shorter than the one before.
 */
export function copyState(home: Home, copy: Home, store: string | undefined): string[] {
  const copiedKeys = new Set<string>();
  let missingBefore = new Set<string>();
  for (let round = 1; round <= MAX_ROUNDS; round++) {
    copyDatabases(home, copy);
    if (!store) return [];
    const listedArtifacts = artifactsIn(copy.ledger);
    for (const { key } of listedArtifacts)
      if (!copiedKeys.has(key) && copyIfExists(join(store, key), join(copy.artifacts, key)))
        copiedKeys.add(key);
    const missingUris = listedArtifacts.filter(({ key }) => !copiedKeys.has(key)).map(({ uri }) => uri);
    // Retention deletes an artifact's row before its content. So content that is missing in two rounds in a
    // row, while the ledger still lists it, is really lost, and another round would not help.
    if (missingUris.every((uri) => missingBefore.has(uri))) {
      for (const { key } of listedArtifacts) copiedKeys.delete(key);
      for (const unlistedKey of copiedKeys) rmSync(join(copy.artifacts, unlistedKey));
      return missingUris;
    }
    missingBefore = new Set(missingUris);
  }
  throw new WritError(
    'store_unavailable',
    'Artifacts were removed faster than they could be copied. Back up again, into a new folder, once the purge or the sweep has ended.',
  );
}

/** Copies Temporal's database first, so that no workflow history is newer than the copied ledger. */
function copyDatabases(home: Home, copy: Home): void {
  for (const name of ['temporalDatabase', 'ledger'] as const) {
    for (const suffix of ['', '-wal', '-shm']) rmSync(copy[name] + suffix, { force: true });
    if (existsSync(home[name])) copySqlite(home[name], copy[name]);
  }
}

function artifactsIn(ledgerFile: string): { uri: string; key: string }[] {
  const ledger = new Libsql(ledgerFile);
  try {
    const rows = ledger.prepare('SELECT uri, tenant, sha256 FROM artifacts').all() as Record<
      'uri' | 'tenant' | 'sha256',
      string
    >[];
    return rows.map(({ uri, tenant, sha256 }) => ({ uri, key: blobKey(tenant, sha256) }));
  } finally {
    ledger.close();
  }
}

function copyIfExists(from: string, to: string): boolean {
  mkdirSync(dirname(to), { recursive: true, mode: 0o700 });
  try {
    copyFileSync(from, to);
    return true;
  } catch (error) {
    if (hasErrno(error, 'ENOENT')) return false;
    throw error;
  }
}
