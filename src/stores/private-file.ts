import { randomUUID } from 'node:crypto';
import { existsSync, linkSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { hasErrno, WritError } from '../shared/errors.js';

/** The format of the small JSON files that Writ keeps beside its ledger. */
const VERSION = 1;

export function readIfExists(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    // Files under /proc answer ESRCH when their process ends during the read.
    if (hasErrno(error, 'ENOENT', 'ESRCH')) return undefined;
    throw error;
  }
}

export function readState<T extends object>(path: string): T | undefined {
  const text = readIfExists(path);
  if (text === undefined) return undefined;
  const { version, ...state } = JSON.parse(text);
  if (version === VERSION) return state as T;
  throw new WritError(
    'state_incompatible',
    `${path} has format ${version}, and this Writ reads ${VERSION}. Upgrade Writ.`,
  );
}

export function serializeState(state: object): string {
  return JSON.stringify({ version: VERSION, ...state });
}

/** Replaces the file in one step, so that a reader never sees half of it. */
export function writeState(path: string, state: object): void {
  renameSync(writeDraft(path, state), path);
}

/** Reads the file, creating it if need be. When processes race, all get what the first of them wrote. */
export function readOrCreateState<T extends object>(path: string, create: () => T): T {
  if (!existsSync(path)) {
    const draft = writeDraft(path, create());
    try {
      linkSync(draft, path);
    } catch (error) {
      if (!hasErrno(error, 'EEXIST')) throw error;
    } finally {
      rmSync(draft);
    }
  }
  return readState(path) as T;
}

function writeDraft(path: string, state: object): string {
  const draft = `${path}.${randomUUID()}`;
  try {
    writeFileSync(draft, serializeState(state), { mode: 0o600, flush: true });
  } catch (error) {
    rmSync(draft, { force: true });
    throw error;
  }
  return draft;
}

/** Makes a file's content, or a folder's entries, survive a power cut. */
export async function syncToDisk(path: string): Promise<void> {
  const handle = await open(path, 'r');
  try {
    await handle.sync();
  } finally {
    await handle.close();
  }
}
