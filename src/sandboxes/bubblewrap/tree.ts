import { execFile } from 'node:child_process';
import { closeSync, constants, lstatSync, openSync, readdirSync, readlinkSync, writeSync } from 'node:fs';
import { promisify } from 'node:util';
import type { TerminalSize } from '../../channels/command-fields.js';
import { hasErrno } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { readIfExists } from '../../stores/private-file.js';
import { signalProcess } from '../../stores/process-identity.js';
import { UTILITIES } from '../host-paths.js';
import { exitCodeIn } from '../launcher.js';
import type { ProcessFolder } from '../state/process-folder.js';
import { currentBootId, liveInitPid, readStaging } from './process-report.js';
import { endTree, pidsOf, type SharedTree } from './shared-tree.js';

/** A process's command line. Undefined once the process is gone, and empty for a zombie. */
const commandOf = (pid: number): string | undefined =>
  readIfExists(`/proc/${pid}/cmdline`)?.replace(/\0+$/, '').replaceAll('\0', ' ');

function namespaceOf(pid: number | string): string | undefined {
  try {
    return readlinkSync(`/proc/${pid}/ns/pid`);
  } catch (error) {
    if (hasErrno(error, 'ENOENT', 'ESRCH', 'EACCES', 'EPERM')) return undefined;
    throw error;
  }
}

/** Undefined if the process has a PID namespace of its own, or was started before the last boot. */
function sharedTreeOf(folder: ProcessFolder): SharedTree | undefined {
  const staging = readStaging(folder);
  return staging?.tree && staging.bootId === currentBootId() ? staging.tree : undefined;
}

/** The host's pids of a sandboxed process and all its descendants. */
function hostPidsOf(folder: ProcessFolder): number[] {
  const tree = sharedTreeOf(folder);
  if (tree) {
    const outside = namespaceOf('self');
    return folder.hasExit() ? [] : pidsOf(tree).filter((pid) => namespaceOf(pid) !== outside);
  }
  const init = liveInitPid(folder);
  const namespace = init && namespaceOf(init);
  if (!namespace) return [];
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && namespaceOf(name) === namespace)
    .map(Number);
}

/** Lists a sandboxed process and all its descendants, with their pids on the host. */
export function processesOf(folder: ProcessFolder): { pid: number; command: string }[] {
  return hostPidsOf(folder).flatMap((pid) => {
    const command = commandOf(pid);
    return command ? { pid, command } : [];
  });
}

/** Kills a process and all its descendants, and returns whether they are known to be gone. */
export async function killTree(folder: ProcessFolder): Promise<boolean> {
  const tree = sharedTreeOf(folder);
  if (!tree) {
    const init = liveInitPid(folder);
    return !(init && signalProcess(init, 'SIGKILL'));
  }
  // The supervisor writes `exit` only when the tree is gone.
  if (folder.hasExit()) return true;
  if (folder.isSupervised()) {
    for (const pid of hostPidsOf(folder)) signalProcess(pid, 'SIGKILL');
    wakeSupervisor(folder, 'wake.pipe');
    return false;
  }
  await endTree(tree);
  return true;
}

/** The exit code of a program that has exited while its children run on, and otherwise undefined. */
export function programExitCode(folder: ProcessFolder): number | undefined {
  const returned = folder.file('returned');
  if (lstatSync(returned, { throwIfNoEntry: false })) return Number(readlinkSync(returned));
  const init = liveInitPid(folder);
  const command = init && commandOf(init);
  return command ? exitCodeIn(command) : undefined;
}

/**
 * Resizes a sandboxed process's terminal. That is always /dev/pts/0, because each process gets a new /dev
 * that it cannot change.
 */
export async function resizeTerminal(folder: ProcessFolder, { rows, columns }: TerminalSize): Promise<void> {
  const [pid] = hostPidsOf(folder);
  if (!pid) return;
  const args = ['-F', `/proc/${pid}/root/dev/pts/0`, 'rows', String(rows), 'cols', String(columns)];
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

/** Tells the supervisor that the input has grown. */
export const announceMore = (folder: ProcessFolder): void => wakeSupervisor(folder, 'more.pipe');

/** A pipe without a reader is ignored: the supervisor has yet to look for the change, or has ended. */
function wakeSupervisor(folder: ProcessFolder, pipeName: string): void {
  let pipe: number | undefined;
  try {
    pipe = openSync(folder.file(pipeName), constants.O_WRONLY | constants.O_NONBLOCK);
    writeSync(pipe, '\n');
  } catch (error) {
    if (!hasErrno(error, 'ENOENT', 'ENXIO', 'EAGAIN', 'EPIPE')) throw error;
  } finally {
    if (pipe !== undefined) closeSync(pipe);
  }
}
