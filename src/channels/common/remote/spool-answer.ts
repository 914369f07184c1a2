import { open } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { logFailure } from '../../../shared/background-failure.js';
import { hasErrno } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import type { ChannelContext } from '../../channel.js';

const TRY_AGAIN_MS = 250;
/** Only an answer up to this size waits for disk space. A larger answer may itself be filling the disk. */
const MAX_BYTES_FOR_RETRY = MiB;

/**
 * Writes a target's answer to the spool (the local folder where output waits to be stored), and returns the
 * file's path. The answer may be the only proof of an effect, so on a full disk the write is retried for
 * up to the action's `timeoutMs`.
 */
export async function spoolAnswer(
  context: ChannelContext,
  name: string,
  content: AsyncIterable<Buffer>,
): Promise<string> {
  const { cancelled, interrupted, timeoutMs } = context;
  const deadline = Date.now() + timeoutMs;
  let written = 0;
  async function retryWhileDiskFull<T>(work: () => Promise<T>): Promise<T> {
    for (; ; await sleep(TRY_AGAIN_MS)) {
      try {
        return await work();
      } catch (error) {
        const isOver = cancelled.aborted || interrupted.aborted || Date.now() >= deadline;
        if (!hasErrno(error, 'ENOSPC', 'EDQUOT') || isOver || written > MAX_BYTES_FOR_RETRY) throw error;
        logFailure("Saving a target's answer")(error);
      }
    }
  }

  const file = await retryWhileDiskFull(() => context.spoolFile(`${context.attempt}/${name}`));
  const handle = await retryWhileDiskFull(() => open(file, 'w', 0o600));
  try {
    for await (const chunk of content) {
      for (let offset = 0; offset < chunk.length; ) {
        const { bytesWritten } = await retryWhileDiskFull(() => handle.write(chunk, offset));
        offset += bytesWritten;
        written += bytesWritten;
      }
    }
    // A probe has no `output`. Its answer never goes to the artifact store, so it needs no fsync.
    if (context.output) await handle.sync();
  } finally {
    await handle.close();
  }
  return file;
}
