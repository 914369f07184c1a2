import type { TerminalSize } from '../channels/command-fields.js';
import type { SignalName } from '../channels/process/action.js';
import type { Artifact } from '../shared/artifact.js';
import type { KeyedMutex } from '../shared/keyed-mutex.js';
import { MiB } from '../shared/limits.js';
import type { StreamName } from '../shared/observation.js';
import { poll } from '../shared/poll.js';
import type { SandboxDriver } from './driver.js';
import { sandboxLost } from './errors.js';
import type { Input } from './input.js';
import { isOwnCommand } from './launcher.js';
import type { ArtifactDestination, Output, WhileQuiet } from './output/output.js';
import type { ProcessEnd } from './process-state.js';

/** A process that has been started in a sandbox. The object holds no state, so it needs no closing. */
export class SandboxProcess {
  constructor(
    private readonly driver: SandboxDriver,
    private readonly id: string,
    private readonly name: string,
    private readonly locks: KeyedMutex,
  ) {}

  /** Tells whether the process has ended, without waiting. */
  async hasEnded(): Promise<boolean> {
    return (await this.driver.processState(this.id, this.name)) !== 'running';
  }

  /**
   * Waits until the process and all its descendants are gone, and returns how the process ended. Aborting
   * only stops the waiting.
   */
  async ended(signal?: AbortSignal): Promise<ProcessEnd> {
    const { driver, id, name } = this;
    await poll(() => this.hasEnded(), signal);
    await poll(() => driver.killTree(id, name), signal);
    return driver.readEnd(id, name);
  }

  /** Like `ended`, for a process that may run for days: it costs almost no CPU, and notices a loss some seconds later. */
  async endedEventually(signal: AbortSignal): Promise<ProcessEnd> {
    const whileQuiet = this.watch(signal);
    await poll(async () => (await this.hasEnded()) || whileQuiet().then(() => false), signal);
    return this.ended(signal);
  }

  /** Watches for output and for the end, until the signal aborts. */
  watch(until: AbortSignal): WhileQuiet {
    return this.driver.watchProcess(this.id, this.name, until);
  }

  /** Returns the exit code of a program that has exited while its children run on, and otherwise undefined. */
  programExitCode(): Promise<number | undefined> {
    return this.driver.programExitCode(this.id, this.name);
  }

  /** Lists the command lines of the process and its descendants, without Writ's launcher. */
  async commands(): Promise<string[]> {
    return (await this.driver.listCommands(this.id, this.name)).filter((command) => !isOwnCommand(command));
  }

  /** Sends a signal to the process and its descendants, but not to Writ's launcher. */
  signal(signal: SignalName): Promise<void> {
    return this.driver.signal(this.id, this.name, signal);
  }

  /** Changes the size of the process's terminal. */
  resize(size: TerminalSize): Promise<void> {
    return this.driver.resize(this.id, this.name, size);
  }

  /**
   * Writes to standard input, unless an input with the same id was written before. Returns false if standard input
   * is closed. An input that would take the total past the sandbox's disk limit closes it, and is not written.
   */
  write(input: Input): Promise<boolean> {
    const { driver, id, name } = this;
    return this.locks.take(`${id}.${name}`, async () => {
      if (input.id && (await driver.inputProgress(id, name, input.id)) !== 'none') return true;
      const { bytes, isClosed } = await driver.statInput(id, name);
      if (isClosed) return false;
      const manifest = await driver.manifest(id);
      if (!manifest) throw sandboxLost(id);
      const fits = bytes + (input.content?.bytes ?? 0) <= manifest.limits.diskMb.value * MiB;
      await driver.appendInput(id, name, fits ? input : { eof: true });
      return fits;
    });
  }

  /** How many bytes have been written to standard input. */
  async inputBytes(): Promise<number> {
    return (await this.driver.statInput(this.id, this.name)).bytes;
  }

  /** Gives access to stdout or stderr, which grows until the process ends. */
  output(stream: StreamName): Output {
    const { driver, id, name } = this;
    return {
      stat: () => driver.statOutput(id, name, stream),
      read: (range) => driver.readOutput(id, name, stream, range),
      overwrite: (masked) => driver.overwriteOutput(id, name, stream, masked),
    };
  }

  /** Saves the output of the ended process as an artifact, or returns undefined if the output is gone. */
  saveOutput(stream: StreamName, to: ArtifactDestination): Promise<Artifact | undefined> {
    return this.driver.saveOutput(this.id, this.name, stream, to);
  }
}
