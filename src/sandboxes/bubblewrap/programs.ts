import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import which from 'which';
import { WritError } from '../../shared/errors.js';
import { blocker, type Problem } from '../diagnosis.js';
import { UTILITIES } from '../host-paths.js';
import { installLine } from '../install-hint.js';

/** The programs that the driver and its scripts run, on the host and in a sandbox, keyed by Debian package. */
const NEEDED = {
  dash: 'sh',
  coreutils:
    'cat chmod chown cp cut du head id install ln mkdir mkfifo mv rm sha256sum sleep stat stty sync tail timeout truncate wc',
  findutils: 'find xargs',
  gawk: 'awk',
  grep: 'grep',
  tar: 'tar',
  'util-linux': 'nsenter prlimit taskset unshare',
};

export const onSystemPath = (name: string): boolean =>
  which.sync(name, { path: UTILITIES, nothrow: true }) !== null;

/**
 * Returns a blocker if a needed program is missing. Starting a trial sandbox is not enough to find out: it
 * does not run them all, and a watchdog that lacks a program fails silently.
 */
export function missingPrograms(): Problem | undefined {
  const missing = Object.entries(NEEDED).flatMap(([systemPackage, names]) =>
    names.split(' ').flatMap((name) => (onSystemPath(name) ? [] : [{ name, systemPackage }])),
  );
  if (missing.length === 0) return undefined;
  return blocker(
    `${missing.map(({ name }) => `\`${name}\``).join(', ')} not found in ${UTILITIES}`,
    installLine([...new Set(missing.map(({ systemPackage }) => systemPackage))]),
  );
}

/** Returns a warning if script(1) is missing. Only a process with a terminal needs that program. */
export function terminalProblem(): Problem | undefined {
  if (onSystemPath('script')) return undefined;
  return {
    severity: 'warning',
    message: '`script` is not installed, and a terminal needs it (Fedora has it in util-linux-script)',
    remedy: installLine(['bsdutils']),
  };
}

export function assertTerminals(): void {
  const problem = terminalProblem();
  if (problem) throw new WritError('provision_failed', `${problem.message}. To fix it: ${problem.remedy}`);
}

/**
 * Returns the option that makes `sync FOLDER` flush only that folder. uutils' `sync` needs `--data`, or it
 * flushes every disk of the machine. Other versions get no option, since `--data` would weaken their fsync(2)
 * to fdatasync(2).
 */
export async function syncOption(): Promise<string> {
  const { stdout } = await promisify(execFile)('sync', ['--version'], { env: { PATH: UTILITIES } }).catch(
    // BusyBox's `sync` has no `--version`.
    () => ({ stdout: '' }),
  );
  return stdout.includes('uutils') ? '--data' : '';
}
