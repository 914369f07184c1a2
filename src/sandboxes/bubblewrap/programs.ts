import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import which from 'which';
import { WritError } from '../../shared/errors.js';
import { blocker, type Problem } from '../diagnosis.js';
import { installLine } from '../install-hint.js';
import { UTILITIES } from './toolchains.js';

/** The programs that the driver and its scripts run, on the host and in a sandbox, keyed by Debian package. */
const NEEDED = {
  dash: 'sh',
  coreutils:
    'cat chmod chown cp cut du id install ln mkdir mkfifo mv rm sha256sum sleep stat stty sync truncate wc',
  findutils: 'find xargs',
  gawk: 'awk',
  grep: 'grep',
  tar: 'tar',
  'util-linux': 'nsenter prlimit taskset unshare',
};

export const onSystemPath = (name: string): boolean =>
  which.sync(name, { path: UTILITIES, nothrow: true }) !== null;

/**
 * Looks for each program, because the trial sandbox does not run them all, and a watchdog that lacks one fails
 * silently.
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

/** Only a terminal needs `script`. */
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
 * uutils' `sync FOLDER` flushes every disk of the machine unless it is given `--data`. Other versions get no
 * option: the plain form is fsync(2), and fdatasync(2) guarantees less for a folder.
 */
export async function syncOption(): Promise<string> {
  const { stdout } = await promisify(execFile)('sync', ['--version'], { env: { PATH: UTILITIES } }).catch(
    // BusyBox has no such option.
    () => ({ stdout: '' }),
  );
  return stdout.includes('uutils') ? '--data' : '';
}
