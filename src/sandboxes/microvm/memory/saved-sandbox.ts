import { constants, mkdirSync, readdirSync } from 'node:fs';
import { copyFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasErrno, messageOf, WritError } from '../../../shared/errors.js';
import { streamNames } from '../../../shared/observation.js';
import type { Manifest } from '../../../shared/record.js';
import { readState, writeState } from '../../../stores/private-file.js';
import { memoryUnavailable } from '../../memory.js';
import type { Mount } from '../../sandbox-spec.js';
import { DISKS, type Machine } from '../machine.js';
import { pack, unpack } from './archive.js';

// The folder of a saved sandbox is that of a saved VM, with two additions:
//
//   sandbox.json       a `SavedSandbox`
//   processes/NAME/    the worker's copy of each kept process's input and output

const DESCRIPTION = 'sandbox.json';
const PROCESSES = 'processes';
/** A process's input and output files. Its other files record its end, and a restored process has not ended. */
const PROCESS_FILES = [...streamNames, 'input', 'input.closed', 'terminal'];

export interface SavedSandbox {
  machine: Machine;
  limits: Manifest['limits'];
  /** How the request had named the image. */
  reference?: string;
  /** See `layoutOf`. */
  runtimeLayout?: string;
  /** The agent's session key. */
  key: string;
  mounts: Mount[];
  /** The processes that a copy keeps, and those that it must kill before they run. */
  kept: string[];
  dropped: string[];
}

export const savedProcessesIn = (saved: string): string => join(saved, PROCESSES);

/** Copies every process's input and output into the saved sandbox, and returns the processes' names. */
export async function copyProcesses(processes: string, saved: string): Promise<string[]> {
  const names = readdirSync(processes);
  for (const name of names) {
    const copy = join(savedProcessesIn(saved), name);
    mkdirSync(copy, { recursive: true, mode: 0o700 });
    // In reverse, so that an input that is closed has all its bytes.
    for (const file of PROCESS_FILES.toReversed())
      await copyFile(join(processes, name, file), join(copy, file), constants.COPYFILE_FICLONE).catch(
        (error) => {
          if (!hasErrno(error, 'ENOENT')) throw error;
        },
      );
  }
  return names;
}

export function packSandbox(saved: string, description: SavedSandbox): AsyncIterable<Buffer> {
  writeState(join(saved, DESCRIPTION), description);
  return pack(saved, [
    DESCRIPTION,
    'memory',
    ...DISKS,
    ...description.kept.map((name) => join(PROCESSES, name)),
  ]);
}

export async function unpackSandbox(
  packed: AsyncIterable<Buffer>,
  saved: string,
  signal?: AbortSignal,
): Promise<SavedSandbox> {
  mkdirSync(saved, { mode: 0o700 });
  await unpack(packed, saved, signal).catch((error) => {
    if (error instanceof WritError || signal?.aborted) throw error;
    throw memoryUnavailable(`the memory image is damaged (${messageOf(error)})`, error);
  });
  try {
    const description = readState<SavedSandbox>(join(saved, DESCRIPTION));
    if (description) return description;
  } catch (error) {
    throw memoryUnavailable('the memory image is from a newer Writ', error);
  }
  throw memoryUnavailable('the memory image is from another provider');
}
