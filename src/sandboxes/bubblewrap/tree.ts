import { execFile } from 'node:child_process';
import { closeSync, constants, openSync, readdirSync, readlinkSync, writeSync } from 'node:fs';
import { promisify } from 'node:util';
import type { TerminalSize } from '../../channels/command-fields.js';
import { hasErrno } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { readIfExists } from '../../stores/private-file.js';
import type { ProcessFolder } from '../supervised/process-folder.js';
import { liveInitPid } from './process-report.js';
import { UTILITIES } from './toolchains.js';

/** A process's command line. Undefined once the process is gone, and empty for a zombie. */
export const commandOf = (pid: number): string | undefined =>
  readIfExists(`/proc/${pid}/cmdline`)?.replace(/\0+$/, '').replaceAll('\0', ' ');

function namespaceOf(pid: number | string): string | undefined {
  try {
    return readlinkSync(`/proc/${pid}/ns/pid`);
  } catch (error) {
    if (hasErrno(error, 'ENOENT', 'ESRCH', 'EACCES', 'EPERM')) return undefined;
    throw error;
  }
}

/** Lists a sandboxed process and all its descendants, with their pids on the host. */
export function processesOf(folder: ProcessFolder): { pid: number; command: string }[] {
  const init = liveInitPid(folder);
  const namespace = init && namespaceOf(init);
  if (!namespace) return [];
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && namespaceOf(name) === namespace)
    .map(Number)
    .flatMap((pid) => {
      const command = commandOf(pid);
      return command ? { pid, command } : [];
    });
}

/**
 * Resizes a sandboxed process's terminal. That is always /dev/pts/0, because each process gets a new /dev
 * that it cannot change.
 */
export async function resizeTerminal(folder: ProcessFolder, { rows, columns }: TerminalSize): Promise<void> {
  const init = liveInitPid(folder);
  if (!init) return;
  const args = ['-F', `/proc/${init}/root/dev/pts/0`, 'rows', String(rows), 'cols', String(columns)];
  await promisify(execFile)('stty', args, { env: { PATH: UTILITIES } });
}

/**
 * Writes to the pipe on which the supervisor waits for the end of input. Retries until the supervisor has opened
 * it.
 */
export async function announceEof(folder: ProcessFolder): Promise<void> {
  await poll(() => {
    try {
      const pipe = openSync(folder.file('eof.pipe'), constants.O_WRONLY | constants.O_NONBLOCK);
      writeSync(pipe, '\n');
      closeSync(pipe);
      return true;
    } catch (error) {
      if (!hasErrno(error, 'ENOENT', 'ENXIO')) throw error;
      return !folder.isSupervised();
    }
  });
}
