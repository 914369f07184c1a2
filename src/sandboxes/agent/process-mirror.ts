import { EventEmitter, once } from 'node:events';
import {
  closeSync,
  createReadStream,
  existsSync,
  fstatSync,
  openSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { finished } from 'node:stream/promises';
import type { OutputSizes, ProgramExit } from '../../guest/protocol/messages.js';
import { hasErrno } from '../../shared/errors.js';
import { type StreamName, streamNames } from '../../shared/observation.js';
import { serializeState } from '../../stores/private-file.js';
import type { ProcessEnd, StopReason } from '../process-state.js';
import type { ProcessFolder } from '../state/process-folder.js';
import { ProcessInput } from '../state/process-input.js';
import type { AgentConnection } from './connection.js';

/**
 * Keeps a process's folder in step with the agent, for the length of one session: output and the exit record come
 * from the agent, and input goes to it. Both go by offset, so a later mirror carries on where this one stopped.
 */
export class ProcessMirror {
  /** Set once the tree is gone and all its output is in the folder. */
  end?: ProcessEnd;
  /** Whether the agent has reported the end. Output may still be arriving. */
  hasTreeEnded = false;
  #programExit?: ProgramExit | null;
  readonly #copied: OutputSizes = { stdout: 0, stderr: 0 };
  /** Set if this machine could not keep all the output. */
  #stoppedFor?: StopReason;
  readonly #inputChanges = new EventEmitter();

  constructor(
    private readonly folder: ProcessFolder,
    private readonly name: string,
    private readonly outputBytes: number,
  ) {}

  /** Undefined until the program has exited with children left, and its output up to then is in the folder. */
  get programExitCode(): number | undefined {
    const exit = this.#programExit;
    return exit && streamNames.every((stream) => this.#copied[stream] >= exit.output[stream])
      ? exit.exitCode
      : undefined;
  }

  announceInput(): void {
    this.#inputChanges.emit('change');
  }

  /** Resolves when the process has ended. Rejects if the session fails first. */
  async run(agent: AgentConnection): Promise<void> {
    const { name } = this;
    const done = new AbortController();
    // The program may exit without reading all of its input.
    if (existsSync(this.folder.file('input'))) this.#feed(agent, done.signal).catch(() => {});
    agent.call({ type: 'waitForProgram', name }, done.signal).then(
      (exit) => {
        this.#programExit = exit;
      },
      () => {},
    );
    try {
      const [end] = await Promise.all([
        agent.call({ type: 'wait', name }, done.signal).then((reply) => {
          this.hasTreeEnded = true;
          return reply;
        }),
        ...streamNames.map((stream) => this.#copy(agent, stream, done.signal)),
      ]);
      this.finish(
        end.kind === 'exited'
          ? { ...end, stoppedFor: this.#stoppedFor ?? end.stoppedFor, usage: { ...end.usage, sampled: true } }
          : end,
      );
    } finally {
      done.abort();
    }
  }

  /** Records the end. On a full disk it stays in memory, and a later worker gets it from the agent again. */
  finish(end: ProcessEnd): void {
    this.end = end;
    try {
      writeFileSync(this.folder.file('exit'), serializeState(end), { mode: 0o600 });
    } catch (error) {
      if (!hasErrno(error, 'ENOSPC', 'EDQUOT', 'ENOENT')) throw error;
    }
  }

  async #copy(agent: AgentConnection, name: StreamName, signal: AbortSignal): Promise<void> {
    const fd = openSync(this.folder.file(name), 'r+');
    this.#copied[name] = fstatSync(fd).size;
    const stream = agent
      .open({ type: 'read', name: this.name, stream: name, offset: this.#copied[name] })
      .end();
    try {
      stream.on('data', (chunk: Buffer) => {
        const problem = this.#append(fd, name, chunk);
        if (!problem) return;
        this.#stoppedFor ??= problem;
        stream.destroy();
        agent.call({ type: 'kill', name: this.name }).catch(() => {});
      });
      await finished(stream, { signal });
    } catch (error) {
      if (!this.#stoppedFor) throw error;
    } finally {
      stream.removeAllListeners('data').destroy();
      closeSync(fd);
    }
  }

  /** Returns the reason to stop the process, if the chunk could not be kept. */
  #append(fd: number, name: StreamName, chunk: Buffer): StopReason | undefined {
    const kept = chunk.subarray(0, Math.max(0, this.outputBytes - this.#copied[name]));
    try {
      for (let at = 0; at < kept.length; ) {
        const written = writeSync(fd, kept, at, kept.length - at, this.#copied[name]);
        at += written;
        this.#copied[name] += written;
      }
    } catch {
      return 'host_disk_full';
    }
    return kept.length < chunk.length ? 'output_limit' : undefined;
  }

  /** Sends the file `input` to the agent as the file grows. */
  async #feed(agent: AgentConnection, signal: AbortSignal): Promise<void> {
    const input = new ProcessInput(this.folder);
    const stream = agent.open({ type: 'write', name: this.name }).resume();
    signal.addEventListener('abort', () => stream.destroy());
    for (let start = await agent.replyTo('write', stream); ; ) {
      const { isClosed, bytes } = input;
      if (bytes > start) {
        for await (const chunk of createReadStream(this.folder.file('input'), { start, end: bytes - 1 }))
          if (!stream.write(chunk)) await once(stream, 'drain', { signal });
        start = bytes;
      } else if (isClosed) return void stream.end();
      else await once(this.#inputChanges, 'change', { signal });
    }
  }
}
