import { existsSync, mkdirSync, readdirSync } from 'node:fs';
import { lstat, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Duplex } from 'node:stream';
import type { TerminalSize } from '../channels/command-fields.js';
import type { SignalName } from '../channels/process/action.js';
import { WritError } from '../shared/errors.js';
import { KeyedMutex } from '../shared/keyed-mutex.js';
import { MiB } from '../shared/limits.js';
import { poll } from '../shared/poll.js';
import type { Manifest } from '../shared/record.js';
import { readIfExists, readState, syncToDisk, writeState } from '../stores/private-file.js';
import { isOwnCommand } from './launcher.js';
import { ProcessFolder } from './process-folder.js';
import { isFed, ProcessInput } from './process-input.js';
import type {
  Accept,
  Attached,
  Diagnosis,
  Input,
  Listener,
  Mount,
  ProcessEnd,
  ProcessSpec,
  ProgressOptions,
  SandboxProvider,
  SandboxSpec,
  StopReason,
  ToolRun,
  ToolSpec,
  Written,
} from './provider.js';
import { SIDECAR_SUFFIX } from './provider.js';
import { launchDetached } from './spawner.js';

const KILLED_EXIT_CODE = 137;

export interface SupervisorCommand {
  /** Must include the folder's marker. */
  argv: string[];
  env: Record<string, string>;
}

/** The part of a provider that makes processes start once and outlive the worker. */
export abstract class SupervisedProvider implements SandboxProvider {
  abstract readonly name: string;
  /** Two stagings of one name would overwrite each other's files, and two writes would mix. */
  protected readonly mutex = new KeyedMutex();

  constructor(private readonly stateFolder: string) {}

  abstract diagnose(): Promise<Diagnosis>;
  abstract tool(id: string, spec: ToolSpec): Promise<ToolRun>;
  abstract listen(
    id: string,
    port: number,
    accept: Accept,
    progressOptions?: ProgressOptions,
  ): Promise<Listener>;
  abstract dial(id: string, port: number): Promise<Duplex>;
  protected abstract build(
    id: string,
    spec: SandboxSpec,
    progressOptions: ProgressOptions,
  ): Promise<Manifest>;
  /** Removes the sandbox and its folder. It may be half built, or half removed. */
  protected abstract demolish(id: string): Promise<void>;
  /** Readies all that the supervisor needs, and starts nothing. */
  protected abstract stage(id: string, name: string, spec: ProcessSpec): Promise<SupervisorCommand>;
  /** Kills the tree if it is there. True once it is known to be gone. */
  protected abstract killTree(id: string, name: string): Promise<boolean>;
  /** Reads the `exit` file. */
  protected abstract readEnd(id: string, name: string): Promise<ProcessEnd>;
  protected abstract readReturn(id: string, name: string): number | undefined;
  /** Every command line of the tree. None before it has begun, and none after it has ended. */
  protected abstract listTree(id: string, name: string): Promise<string[]>;
  protected abstract signalTree(id: string, name: string, signal: SignalName): Promise<void>;
  protected abstract resizeTerminal(id: string, name: string, size: TerminalSize): Promise<void>;
  /** Tells the supervisor that `input.closed` is there. */
  protected abstract announceEof(id: string, name: string): Promise<void>;
  /** Removes what `stage` made outside the process's folder. The tree is gone. */
  protected abstract unstage(id: string, name: string): Promise<void>;

  async create(id: string, spec: SandboxSpec, progressOptions: ProgressOptions = {}): Promise<Manifest> {
    const existing = readState<Manifest>(this.#manifestFile(id));
    if (existing) return existing;
    await this.destroy(id);
    mkdirSync(join(this.folderOf(id), 'processes'), { recursive: true, mode: 0o700 });
    mkdirSync(join(this.stateFolder, 'markers'), { recursive: true, mode: 0o700 });
    const manifest = await this.build(id, spec, progressOptions);
    writeState(this.#manifestFile(id), manifest);
    return manifest;
  }

  start(id: string, name: string, spec: ProcessSpec): Promise<void> {
    return this.mutex.take(`${id}.${name}`, () => this.#start(id, name, spec));
  }

  async #start(id: string, name: string, spec: ProcessSpec): Promise<void> {
    const folder = this.processFolder(id, name);
    if (folder.owner() !== undefined) return;
    this.manifestOf(id);
    mkdirSync(folder.path, { recursive: true, mode: 0o700 });
    if (isFed(spec)) await new ProcessInput(folder).create(spec);
    const { argv, env } = await this.stage(id, name, spec);
    const log = { file: folder.file('supervisor.log'), flags: 'a' } as const;
    let complaint: string | undefined;
    void launchDetached({ argv, env, cwd: folder.path, descriptors: [log, log] }).then((said) => {
      complaint = said;
    });
    await poll(() => complaint !== undefined || folder.owner() !== undefined);
    if (folder.owner() !== undefined) return;
    throw new WritError(
      'provision_failed',
      `The supervisor did not start (${complaint || readIfExists(log.file)?.trim()}). Run \`writ doctor\`.`,
    );
  }

  async attach(id: string, name: string): Promise<Attached | undefined> {
    const folder = this.processFolder(id, name);
    if (typeof folder.owner() !== 'number') return undefined;
    const hasEnded = (): boolean => folder.hasExit() || !folder.isSupervised();
    return {
      outputFile: (stream) => folder.file(stream),
      hasEnded,
      returnedWith: () => this.readReturn(id, name),
      commands: async () => (await this.listTree(id, name)).filter((command) => !isOwnCommand(command)),
      signal: (signal) => this.signalTree(id, name, signal),
      resize: (size) => this.resizeTerminal(id, name, size),
      write: (input) => this.mutex.take(`${id}.${name}`, () => this.#write(id, name, input)),
      ended: async (signal) => {
        await poll(hasEnded, signal);
        await poll(() => this.killTree(id, name), signal);
        if (!folder.hasExit()) return { kind: 'lost' };
        const end = await this.readEnd(id, name);
        return end.kind === 'exited' ? { ...end, stoppedFor: whyStopped(end, folder.stopReason()) } : end;
      },
    };
  }

  async #write(id: string, name: string, given: Input): Promise<boolean> {
    const input = new ProcessInput(this.processFolder(id, name));
    if (given.id && input.shareOf(given.id) !== 'none') return true;
    if (input.isClosed) return false;
    const fits = input.bytes + (given.content?.bytes ?? 0) <= this.manifestOf(id).limits.diskMb.value * MiB;
    await input.write(fits ? given : { eof: true });
    if (input.isClosed) await this.announceEof(id, name);
    return fits;
  }

  written(id: string, name: string, inputId: string): Written {
    return new ProcessInput(this.processFolder(id, name)).shareOf(inputId);
  }

  pin(id: string, mounts: Mount[]): Manifest {
    const before = this.manifestOf(id);
    const kept = before.mounts.filter(({ path }) => !mounts.some((mount) => mount.path === path));
    const manifest = { ...before, mounts: [...kept, ...mounts] };
    writeState(this.#manifestFile(id), manifest);
    writeState(this.#pinsFile(id), { mounts });
    return manifest;
  }

  async forget(id: string, name: string): Promise<void> {
    await this.kill(id, name);
    await this.unstage(id, name);
    await rm(this.processFolder(id, name).path, { recursive: true, force: true });
  }

  async fence(id: string, name: string): Promise<boolean> {
    const folder = this.processFolder(id, name);
    mkdirSync(dirname(folder.marker), { recursive: true, mode: 0o700 });
    if (folder.mark('tombstone')) await syncToDisk(dirname(folder.marker));
    return folder.owner() === 'tombstone';
  }

  async kill(id: string, name: string): Promise<void> {
    if (await this.fence(id, name)) return;
    const folder = this.processFolder(id, name);
    if (folder.exists() && !folder.hasExit()) folder.noteStop('cancelled');
    await poll(async () => {
      // Read first: while the supervisor is at work, it may yet start the tree.
      const settled = folder.hasExit() || !folder.isSupervised();
      return (await this.killTree(id, name)) && settled;
    });
  }

  async list(): Promise<string[]> {
    return namesIn(join(this.stateFolder, 'live'));
  }

  async destroy(id: string): Promise<void> {
    if (!id.endsWith(SIDECAR_SUFFIX)) await this.destroy(id + SIDECAR_SUFFIX);
    await this.mutex.take(id, async () => {
      if (!existsSync(this.folderOf(id))) return;
      await Promise.all(this.processNames(id).map((name) => this.kill(id, name)));
      await this.demolish(id);
    });
  }

  async forgetStarts(beforeMs: number): Promise<void> {
    const folder = join(this.stateFolder, 'markers');
    for (const name of namesIn(folder)) {
      const marker = join(folder, name);
      const isOld = (await lstat(marker)).mtimeMs < beforeMs;
      if (isOld && !existsSync(this.folderOf(name.replace(/\..*/, '')))) await rm(marker, { force: true });
    }
  }

  protected folderOf(id: string): string {
    return join(this.stateFolder, 'live', id);
  }

  processNames(id: string): string[] {
    return namesIn(join(this.folderOf(id), 'processes'));
  }

  protected processFolder(id: string, name: string): ProcessFolder {
    return new ProcessFolder(
      join(this.folderOf(id), 'processes', name),
      join(this.stateFolder, 'markers', `${id}.${name}`),
    );
  }

  protected manifestOf(id: string): Manifest {
    const manifest = readState<Manifest>(this.#manifestFile(id));
    if (manifest) return manifest;
    throw sandboxLost(id);
  }

  /** Outermost first. */
  protected pinsOf(id: string): Mount[] {
    return readState<{ mounts: Mount[] }>(this.#pinsFile(id))?.mounts ?? [];
  }

  #pinsFile(id: string): string {
    return join(this.folderOf(id), 'pins.json');
  }

  #manifestFile(id: string): string {
    return join(this.folderOf(id), 'manifest.json');
  }
}

/** The sandbox's limits, or a process's own where those are less. */
export function limitsWithin(
  { limits }: Pick<Manifest, 'limits'>,
  budget: ProcessSpec['budget'],
): Manifest['limits'] {
  const least = (name: 'cpu' | 'memoryMb' | 'pids'): Manifest['limits']['cpu'] => {
    const { value, enforcedBy } = limits[name];
    const asked = budget?.[name] ?? value;
    return { value: Math.min(value, enforcedBy === 'affinity' ? Math.ceil(asked) : asked), enforcedBy };
  };
  return { ...limits, cpu: least('cpu'), memoryMb: least('memoryMb'), pids: least('pids') };
}

/** Weighs the stop that was asked for against what the kernel saw. */
function whyStopped(
  { exitCode, stoppedFor }: Extract<ProcessEnd, { kind: 'exited' }>,
  asked?: StopReason,
): StopReason | undefined {
  // A cancel or the timer may have come just after the process ended by itself.
  if ((asked === 'cancelled' || asked === 'timeout') && exitCode !== KILLED_EXIT_CODE) return stoppedFor;
  return asked === 'cancelled' ? asked : (stoppedFor ?? asked);
}

export function sandboxLost(id: string): WritError {
  return new WritError(
    'sandbox_lost',
    `Sandbox ${id} is gone from its host, with all that was not yet saved. Check what it had done before you send the work again.`,
  );
}

function namesIn(folder: string): string[] {
  return existsSync(folder) ? readdirSync(folder) : [];
}
