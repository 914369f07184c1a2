import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import which from 'which';
import { messageOf, WritError } from '../../shared/errors.js';
import { oneLine } from '../../shared/text.js';
import { isWritable } from '../home.js';

const PACKAGE_ROOT = fileURLToPath(new URL('../../..', import.meta.url));

/** Beside Writ, where every user of this copy finds it; else in the user's cache. */
const prefixes = {
  shared: join(PACKAGE_ROOT, '.tools', 'temporal'),
  own: join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'writ', 'temporal'),
};

export function findTemporal(): string | undefined {
  const path = [process.env.PATH, ...Object.values(prefixes).map((prefix) => join(prefix, 'bin'))];
  return which.sync('temporal', { path: path.join(delimiter), nothrow: true }) ?? undefined;
}

/** From PATH, else from conda-forge where micromamba is present, else by the Temporal SDK's own download. */
export async function ensureTemporal(progress: (message: string) => void): Promise<string> {
  const found = findTemporal();
  if (found) return found;
  progress('Getting the Temporal server (once)');
  const prefix = isWritable(PACKAGE_ROOT) ? prefixes.shared : prefixes.own;
  try {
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
      await downloadWithSdk(prefix);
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
  }
}

/** The SDK downloads only as part of starting a server. */
async function downloadWithSdk(prefix: string): Promise<void> {
  const downloadDir = join(prefix, 'bin');
  mkdirSync(downloadDir, { recursive: true });
  const { TestWorkflowEnvironment } = await import('@temporalio/testing');
  const server = await TestWorkflowEnvironment.createLocal({
    server: { executable: { type: 'cached-download', downloadDir } },
  });
  await server.teardown();
  const [downloaded = ''] = readdirSync(downloadDir);
  symlinkSync(downloaded, join(downloadDir, 'temporal'));
}
