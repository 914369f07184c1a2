import { spawnSync } from 'node:child_process';
import {
  createReadStream,
  existsSync,
  lstatSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  statSync,
} from 'node:fs';
import { join, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { type Pack, pack } from 'tar-stream';
import type { WritClient } from '../client/client.js';
import { hasErrno, messageOf, WritError } from '../shared/errors.js';
import { GiB, MiB } from '../shared/limits.js';
import { formatBytes } from '../shared/text.js';
import { printLines } from './print.js';
import type { Progress } from './progress.js';
import type { SandboxOptions } from './sandbox-flags.js';

/** Gives the URI of the archive, if a folder is named. */
export async function uploadFolder(
  client: WritClient,
  { from, all = false }: SandboxOptions,
  progress: Progress,
): Promise<string | undefined> {
  return from === undefined
    ? undefined
    : client.upload(packFolder(from, all, (message) => progress.show(message)));
}

/** A tar of a folder. It only reads, and stores links as links. */
export async function* packFolder(
  folder: string,
  all: boolean,
  progress: (message: string) => void,
): AsyncGenerator<Buffer> {
  const archive = pack();
  const fill = async (): Promise<void> => {
    for (const path of all ? everything(folder, '') : seenByGit(folder, ''))
      await addEntry(archive, folder, path);
    archive.finalize();
  };
  fill().catch((cause) =>
    archive.destroy(
      new WritError('invalid_request', `--from: ${messageOf(cause)}. Make it readable, or move it away.`),
    ),
  );
  let bytes = 0;
  for await (const chunk of archive as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    progress(`Copying ${folder}: ${formatBytes(bytes)}`);
    yield chunk;
  }
}

/** Refuses what is no folder, and warns of a repository that will not come along. */
export async function inspectFolder(folder: string): Promise<void> {
  if (!existsSync(folder) || !statSync(folder).isDirectory()) {
    throw new WritError('invalid_request', `--from: ${folder} is not a folder. Check the path.`);
  }
  if (lstatIfThere(join(folder, '.git'))?.isFile()) {
    await printLines(
      [
        `writ: ${folder} is a git worktree or submodule. Its history lies elsewhere, so git will not work on the copy.`,
      ],
      'stderr',
    );
  }
}

function* everything(root: string, below: string): Generator<string> {
  for (const entry of readdirSync(join(root, below), { withFileTypes: true })) {
    const path = join(below, entry.name);
    yield path;
    if (entry.isDirectory()) yield* everything(root, path);
  }
}

/** Tracked files, untracked ones that are not ignored, and .git; the same again in each submodule. */
function* seenByGit(root: string, below: string): Generator<string> {
  const folder = join(root, below);
  const hasOwnRepository = existsSync(join(folder, '.git'));
  // check-ignore exits 1 for a folder that a repository above it does not ignore.
  if (!hasOwnRepository && (below !== '' || git(folder, 'check-ignore', '-q', '.').status !== 1)) {
    yield* everything(root, below);
    return;
  }
  const { status, stdout, stderr, error } = git(
    folder,
    'ls-files',
    '-z',
    '--cached',
    '--others',
    '--exclude-standard',
  );
  if (status !== 0)
    throw new Error(`git cannot list ${folder} (${error?.message ?? stderr.trim()}); --all needs no git`);
  for (const name of new Set([
    ...stdout.split('\0').filter(Boolean),
    ...(hasOwnRepository ? ['.git'] : []),
  ])) {
    const path = join(below, name.replace(/\/$/, ''));
    const stats = lstatIfThere(join(root, path));
    if (stats) yield path;
    if (stats?.isDirectory()) yield* name === '.git' ? everything(root, path) : seenByGit(root, path);
  }
}

/** The folder may be another user's, so its settings must not get to run a program. */
function git(
  folder: string,
  ...args: string[]
): ReturnType<typeof spawnSync> & { stdout: string; stderr: string } {
  const safety = ['-c', 'safe.directory=*', '-c', 'core.fsmonitor=false', '--no-optional-locks'];
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^GIT_(DIR|WORK_TREE|INDEX_FILE)$/.test(name)),
  );
  return spawnSync('git', [...safety, ...args], {
    cwd: resolve(folder),
    env,
    encoding: 'utf8',
    maxBuffer: GiB,
  });
}

/** git still lists a tracked file that was deleted. */
function lstatIfThere(path: string): ReturnType<typeof lstatSync> {
  try {
    return lstatSync(path);
  } catch (error) {
    // A name that is not UTF-8 is not found either, and must not go missing unannounced.
    if (hasErrno(error, 'ENOENT', 'ENOTDIR') && !path.includes('\ufffd')) return undefined;
    throw error;
  }
}

async function addEntry(archive: Pack, root: string, name: string): Promise<void> {
  const path = join(root, name);
  const stats = lstatSync(path);
  const header = { name, mode: stats.mode & 0o777, mtime: stats.mtime };
  const add = (more: object, content: Buffer = Buffer.alloc(0)): Promise<void> =>
    new Promise((done, fail) =>
      archive.entry({ ...header, ...more }, content, (error) => (error ? fail(error) : done())),
    );
  if (stats.isDirectory()) await add({ type: 'directory' });
  else if (stats.isSymbolicLink()) await add({ type: 'symlink', linkname: readlinkSync(path) });
  else if (stats.isFile() && stats.size < MiB) await add({}, readFileSync(path));
  else if (stats.isFile())
    await pipeline(createReadStream(path), archive.entry({ ...header, size: stats.size }));
}
