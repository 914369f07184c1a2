import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import which from 'which';
import { installLine } from '../../sandboxes/install-hint.js';
import { hasErrno, WritError } from '../../shared/errors.js';
import { oneLine } from '../../shared/text.js';

const LAST_LINES = 12;

/** The Debian package of each program that a build may run. */
const PACKAGES = {
  'apt-get': 'apt',
  'dpkg-deb': 'dpkg',
  bwrap: 'bubblewrap',
  fakeroot: 'fakeroot',
  'mkfs.erofs': 'erofs-utils',
  mmdebstrap: 'mmdebstrap',
  newuidmap: 'uidmap',
  tar: 'tar',
  xz: 'xz-utils',
  zstd: 'zstd',
};

export type Program = keyof typeof PACKAGES;
export type Bytes = AsyncIterable<Buffer>;

/** What every step of a build is given. */
export interface Build {
  /** A private folder, which is removed afterwards. */
  scratch: string;
  signal: AbortSignal;
  progress: (message: string) => void;
}

interface RunOptions {
  signal: AbortSignal;
  input?: Bytes;
  cwd?: string;
  /** The program gets these variables and PATH, and no others. */
  env?: NodeJS.ProcessEnv;
  /** Called with each line of stderr. */
  onLine?: (line: string) => void;
  /** What to do if the program fails. */
  advice?: string;
}

/** An ordinary user's PATH may lack the sbin folders. */
const searchPath = (): string => `${process.env.PATH}:/usr/sbin:/sbin`;

/** Refuses, with one install line, unless all of these programs and these other packages are there. */
export function requirePrograms(programs: Program[], missingPackages: string[] = []): void {
  const absent = programs.filter((name) => !which.sync(name, { nothrow: true, path: searchPath() }));
  const missing = [...new Set([...absent.map((name) => PACKAGES[name]), ...missingPackages])];
  if (missing.length === 0) return;
  throw new WritError(
    'feature_unavailable',
    `This build needs ${missing.join(', ')}. Run this, then try again: ${installLine(missing)}`,
  );
}

/** Runs a program and yields its stdout. The program has ended by the time the iteration ends, for any reason. */
export async function* outputOf([program, ...args]: [string, ...string[]], options: RunOptions): Bytes {
  const { signal, input = [], cwd, env, onLine, advice = 'Fix the cause, then build again.' } = options;
  signal.throwIfAborted();
  // If Writ is killed, the kernel sends SIGTERM. `timeout`, with no limit, passes it to the whole process group.
  const child = spawn('setpriv', ['--pdeathsig', 'TERM', 'timeout', '0', program, ...args], {
    cwd,
    env: { PATH: searchPath(), ...env },
    detached: true,
  });
  const lines: string[] = [];
  child.once('error', ({ message }) => lines.push(message));
  const closed = new Promise<number | null>((resolve) => child.once('close', resolve));
  createInterface({ input: child.stderr }).on('line', (line) => {
    if (lines.push(oneLine(line, 300)) > LAST_LINES) lines.shift();
    onLine?.(line);
  });
  const stop = (): void => void child.kill('SIGTERM');
  signal.addEventListener('abort', stop);
  const inputFailure = pipeline(input, child.stdin).catch((error: Error) => error);
  try {
    yield* child.stdout;
    const exitCode = await closed;
    const failure = await inputFailure;
    signal.throwIfAborted();
    // A failed input is the cause of the program's failure, unless the program only stopped reading.
    if (failure && !hasErrno(failure, 'EPIPE', 'ERR_STREAM_PREMATURE_CLOSE', 'ERR_STREAM_DESTROYED'))
      throw failure;
    if (exitCode !== 0)
      throw new WritError('image_build_failed', `${program} failed:\n  ${lines.join('\n  ')}\n${advice}`, {
        problem: lines.at(-1),
      });
  } finally {
    signal.removeEventListener('abort', stop);
    stop();
    await closed;
  }
}

export function run(argv: [string, ...string[]], options: RunOptions): Promise<Buffer> {
  return buffer(outputOf(argv, options));
}

export const bytesOf = (content: Buffer): Bytes => Readable.from([content]);
