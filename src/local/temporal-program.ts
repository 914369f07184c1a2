import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import which from 'which';
import { isWritable } from '../config/home.js';
import { messageOf, WritError } from '../shared/errors.js';
import { poll } from '../shared/poll.js';
import { oneLine } from '../shared/text.js';
import { tryLockFile } from './lock.js';

const PACKAGE_ROOT = fileURLToPath(new URL('../..', import.meta.url));
const DOWNLOAD_MAIN = fileURLToPath(new URL('./download-temporal-main.js', import.meta.url));

/**
 * Where Temporal is installed: in the package if that is writable, so that all users share it, or else in the
 * user's cache.
 */
const prefixes = {
  shared: join(PACKAGE_ROOT, '.tools', 'temporal'),
  own: join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'writ', 'temporal'),
};

export function findTemporal(): string | undefined {
  const path = [process.env.PATH, ...Object.values(prefixes).map((prefix) => join(prefix, 'bin'))];
  return which.sync('temporal', { path: path.join(delimiter), nothrow: true }) ?? undefined;
}

/**
 * Finds the Temporal CLI or installs it: from conda-forge if micromamba is present, or else with the Temporal
 * SDK.
 */
export async function ensureTemporal(progress: (message: string) => void): Promise<string> {
  const found = findTemporal();
  if (found) return found;
  progress('Getting the Temporal server (once)');
  const prefix = isWritable(PACKAGE_ROOT) ? prefixes.shared : prefixes.own;
  let release: (() => void) | undefined;
  try {
    // The stacks of two homes may start for the first time together.
    mkdirSync(dirname(prefix), { recursive: true });
    release = await poll(() => tryLockFile(`${prefix}.lock`));
    const installedMeanwhile = findTemporal();
    if (installedMeanwhile) return installedMeanwhile;
    rmSync(prefix, { recursive: true, force: true });
    const micromamba = await which('micromamba', { nothrow: true });
    if (micromamba) {
      const args = [
        'create',
        '-y',
        '-q',
        '-p',
        prefix,
        '--override-channels',
        '-c',
        'conda-forge',
        'temporalio-cli',
      ];
      await promisify(execFile)(micromamba, args);
    } else {
      // Use a child process: the SDK prints to stdout, which here may carry a command's result or MCP
      // messages.
      await promisify(execFile)(process.execPath, [DOWNLOAD_MAIN, join(prefix, 'bin')]);
    }
    const program = join(prefix, 'bin', 'temporal');
    if (!existsSync(program)) throw new Error(`${program} is missing`);
    return program;
  } catch (cause) {
    throw new WritError(
      'stack_failed',
      `Temporal could not be fetched (${oneLine(messageOf(cause), 400)}). Put the \`temporal\` CLI on PATH and try again.`,
      { cause },
    );
  } finally {
    release?.();
  }
}
