import { EventEmitter, once } from 'node:events';
import { closeSync, constants, openSync, readSync, unlinkSync, writeSync } from 'node:fs';
import { MAX_PAYLOAD_BYTES } from '../protocol/frames.js';
import type { AgentSettings, AgentStopReason } from '../protocol/messages.js';
import { isRoot } from '../system/privileges.js';

const O_TMPFILE = 0o20000000 | constants.O_DIRECTORY;

/** Opens a file that has no name, and so can be reached only through the agent's descriptors. */
function openUnnamed(folder: string): number {
  // A workload with the agent's user id could open a file before its name is removed.
  if (!isRoot) return openSync(folder, O_TMPFILE | constants.O_RDWR | constants.O_EXCL, 0);
  // gVisor has no O_TMPFILE.
  const fd = openSync(`${folder}/.spool`, 'w+', 0o600);
  unlinkSync(`${folder}/.spool`);
  return fd;
}

/** One stream of a process's output, which is kept until the worker has no more use for it. */
export class Spool {
  bytes = 0;
  #fd?: number;
  #isFinished = false;
  #hasFailed = false;
  readonly #changes = new EventEmitter().setMaxListeners(0);

  constructor(
    private readonly settings: Pick<AgentSettings, 'inputs' | 'outputBytes' | 'isVm'>,
    /** Called once, when some output could not be kept. */
    private readonly onLoss: (reason: AgentStopReason) => void,
  ) {}

  append(chunk: Buffer): void {
    if (this.#hasFailed) return;
    const kept = chunk.subarray(0, this.settings.outputBytes - this.bytes);
    try {
      this.#fd ??= openUnnamed(this.settings.inputs);
      for (let at = 0; at < kept.length; ) {
        const written = writeSync(this.#fd, kept, at, kept.length - at, this.bytes);
        at += written;
        this.bytes += written;
      }
      if (kept.length < chunk.length) this.#fail('output_limit');
    } catch (error) {
      // In a VM, ENOSPC means that the VM's own disk is full. A full disk on the host shows as an I/O error.
      const isOwnDiskFull = this.settings.isVm && (error as NodeJS.ErrnoException).code === 'ENOSPC';
      this.#fail(isOwnDiskFull ? 'disk_full' : 'host_disk_full');
    }
    this.#changes.emit('change');
  }

  #fail(reason: AgentStopReason): void {
    this.#hasFailed = true;
    this.onLoss(reason);
  }

  /** Says that no more output will come. */
  finish(): void {
    this.#isFinished = true;
    this.#changes.emit('change');
  }

  /** Yields the output from an offset on, and waits for more until the spool is finished. */
  async *read(offset: number, signal: AbortSignal): AsyncGenerator<Buffer> {
    for (let at = offset; at < this.bytes || !this.#isFinished; ) {
      if (at >= this.bytes) await once(this.#changes, 'change', { signal });
      else if (this.#fd === undefined) throw new Error('The output has been removed');
      else {
        const chunk = Buffer.allocUnsafe(Math.min(this.bytes - at, MAX_PAYLOAD_BYTES));
        const bytes = readSync(this.#fd, chunk, 0, chunk.length, at);
        at += bytes;
        yield chunk.subarray(0, bytes);
      }
    }
  }

  discard(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }
}
