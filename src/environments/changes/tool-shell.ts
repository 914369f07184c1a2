import { randomBytes } from 'node:crypto';
import { PassThrough } from 'node:stream';
import { quote } from '../../channels/command-fields.js';
import type { ToolRunner } from '../../sandboxes/tool-run.js';
import { RAW, type RawName } from '../../sandboxes/transfer.js';
import { WritError } from '../../shared/errors.js';
import { formatBytes } from '../../shared/text.js';

const STATUS_DIGITS = 3;

/** A script in a `ToolShell` exited with a code other than 0. */
export class ScriptFailed extends Error {}

/** A command that prints workspace paths for `xargs -0`. `printf` is built in, so any number of them fits. */
export const printPaths = (paths: RawName[]): string =>
  `printf '%s\\0' ${paths.map((path) => quote(path ? `./${path}` : '.')).join(' ')}`;

/**
 * One shell in a sandbox that runs Writ's scripts one after another. Entering the sandbox for each script
 * would cost more than the scripts do.
 */
export class ToolShell {
  readonly #marker = randomBytes(16).toString('hex');

  private constructor(
    private readonly tools: ToolRunner,
    private readonly input: PassThrough,
    private readonly output: AsyncIterator<Buffer>,
    private readonly finished: Promise<void>,
    private readonly isRoot: boolean,
  ) {}

  static async with<T>(
    tools: ToolRunner,
    work: (shell: ToolShell) => Promise<T>,
    overridePermissions = true,
  ): Promise<T> {
    const stdin = new PassThrough();
    const { stdout, finished, isRoot } = await tools({
      script: 'LC_ALL=C exec sh',
      stdin,
      overridePermissions,
    });
    const shell = new ToolShell(tools, stdin, stdout[Symbol.asyncIterator](), finished, isRoot);
    try {
      const result = await work(shell);
      stdin.end();
      while (!(await shell.output.next()).done);
      await finished;
      return result;
    } finally {
      stdin.end();
      stdout.destroy();
    }
  }

  /** Runs `work` in a shell that is not root. In a container this shell may be, and an image's programs must not be. */
  withoutRoot<T>(work: (shell: ToolShell) => Promise<T>): Promise<T> {
    return this.isRoot ? ToolShell.with(this.tools, work, false) : work(this);
  }

  /** Yields a script's output, which must be read to its end before the next script runs. */
  async *run(script: string, maxBytes: number): AsyncGenerator<Buffer> {
    this.input.write(`{ ${script}\n} </dev/null; printf '%s%03d' ${this.#marker} $?\n`, RAW);
    const endBytes = this.#marker.length + STATUS_DIGITS;
    let held: Buffer = Buffer.alloc(0);
    for (let bytes = 0; bytes <= maxBytes; ) {
      const { value, done } = await this.output.next();
      if (done) {
        await this.finished;
        throw new Error("Writ's shell in the sandbox ended early");
      }
      const chunk = Buffer.concat([held, value]);
      const content = chunk.subarray(0, Math.max(0, chunk.length - endBytes));
      held = chunk.subarray(content.length);
      bytes += content.length;
      if (content.length > 0) yield content;
      const end = held.toString(RAW);
      if (end.length < endBytes || !end.startsWith(this.#marker)) continue;
      const code = Number(end.slice(-STATUS_DIGITS));
      if (code !== 0) throw new ScriptFailed(`a file or folder could not be read (exit code ${code})`);
      return;
    }
    throw new WritError('artifact_limit', `there is more than ${formatBytes(maxBytes)} to read`);
  }

  async bytes(script: string, maxBytes: number): Promise<Buffer> {
    const chunks: Buffer[] = [];
    for await (const chunk of this.run(script, maxBytes)) chunks.push(chunk);
    return Buffer.concat(chunks);
  }
}
