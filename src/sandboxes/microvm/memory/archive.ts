import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { createGunzip, createGzip } from 'node:zlib';
import { WritError } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import { oneLine } from '../../../shared/text.js';
import { UTILITIES } from '../../host-paths.js';

// The host's GNU tar packs a saved VM, because it finds a disk's holes without reading them, which Node cannot.

/** Large records and chunks, since each costs a trip to zlib's thread. */
const BLOCKING = '--blocking-factor=2048';
const ZLIB = { level: 1, chunkSize: MiB };

interface Tar {
  child: ChildProcessWithoutNullStreams;
  /** Resolves with the reason, if tar has failed. */
  failure: Promise<Error | undefined>;
}

function startTar(folder: string, args: string[]): Tar {
  const child = spawn('tar', [BLOCKING, ...args], { cwd: folder, env: { PATH: UTILITIES } });
  const failure = Promise.all([text(child.stderr), once(child, 'close')]).then(
    ([errorText, [exitCode]]) => {
      if (exitCode === 0) return undefined;
      return /No space left|quota exceeded/.test(errorText)
        ? new WritError(
            'host_disk_full',
            "The host's disk has no room for the memory image. Free some space.",
          )
        : new Error(`tar failed: ${oneLine(errorText, 300)}`);
    },
    (error: Error) => error,
  );
  return { child, failure };
}

/** Streams these paths of the folder as a sparse tar in gzip. */
export async function* pack(folder: string, paths: string[]): AsyncGenerator<Buffer> {
  const { child, failure } = startTar(folder, ['--create', '--sparse', '--file=-', '--', ...paths]);
  try {
    yield* child.stdout.pipe(createGzip(ZLIB));
    const error = await failure;
    if (error) throw error;
  } finally {
    child.kill('SIGKILL');
    child.stdout.destroy();
  }
}

/** Unpacks what `pack` made into the folder. It resolves only if `packed` has ended without an error. */
export async function unpack(
  packed: AsyncIterable<Buffer>,
  folder: string,
  signal?: AbortSignal,
): Promise<void> {
  // With `--ignore-zeros`, tar reads to the end of its input.
  const args = ['--extract', '--read-full-records', '--ignore-zeros', '--no-same-owner', '--file=-'];
  const { child, failure } = startTar(folder, args);
  const broken = await pipeline(packed, createGunzip(ZLIB), child.stdin, { signal }).catch((error) => error);
  const failed = await failure;
  if (broken || failed) throw failed instanceof WritError ? failed : (broken ?? failed);
}
