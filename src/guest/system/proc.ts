import { readdirSync, readFileSync } from 'node:fs';

/** Returns an empty text for a process that has ended. */
export function readProc(pid: number, file: string, encoding: BufferEncoding = 'latin1'): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, encoding);
  } catch (error) {
    if (['ENOENT', 'ESRCH'].includes(String((error as NodeJS.ErrnoException).code))) return '';
    throw error;
  }
}

/** Every process of the sandbox but the agent. */
export const listPids = (): number[] =>
  readdirSync('/proc')
    .map(Number)
    .filter((pid) => pid > 1);

/** The pid that was given out last. If it has not changed during a look at /proc, that look missed no process. */
export const lastPid = (): string | undefined => readFileSync('/proc/loadavg', 'latin1').split(' ')[4];

export interface ProcessStatus {
  parent: number;
  threads: number;
  isStopped: boolean;
  /** A zombie, which runs nothing. */
  isDead: boolean;
}

export function statusOf(pid: number): ProcessStatus {
  const stat = readProc(pid, 'stat');
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  const [state, threads] = [fields[0], Number(fields[17] ?? 0)];
  return {
    parent: Number(fields[1]),
    threads,
    isStopped: state === 'T',
    isDead: !stat || (state === 'Z' && threads <= 1),
  };
}

/** Adds up lines such as `RssAnon:  1024 kB` in one of a process's files. */
export function sumBytes(pid: number, file: string, names: string[]): number {
  const lines = readProc(pid, file).matchAll(new RegExp(`^(?:${names.join('|')}):\\s*(\\d+) kB`, 'gm'));
  return [...lines].reduce((bytes, [, kb]) => bytes + Number(kb) * 1024, 0);
}

/** Sends a signal to a process that may have ended. A pid of -1 means every process but the agent. */
export function signalIfAlive(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
  }
}
