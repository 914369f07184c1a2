import { existsSync, mkdirSync, readdirSync } from 'node:fs';
import { lstat, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import type { Artifact } from '../../shared/artifact.js';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { StreamName } from '../../shared/observation.js';
import type { Manifest } from '../../shared/record.js';
import { readState, syncToDisk, writeState } from '../../stores/private-file.js';
import { sandboxLost } from '../errors.js';
import type { Input, InputProgress, InputStats } from '../input.js';
import type { ArtifactDestination, ByteRange, OutputStats, WhileQuiet } from '../output/output.js';
import { OutputFile } from '../output/output-file.js';
import { hasOpenInput, type ProcessSpec } from '../process-spec.js';
import type { CancelMark, ProcessEnd } from '../process-state.js';
import type { Mount, ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import { watchFolder } from './folder-watch.js';
import { ProcessFolder } from './process-folder.js';
import { ProcessInput } from './process-input.js';
import { whyStopped } from './stop-reason.js';

/**
 * The part of `SandboxDriver` that every provider shares. It keeps claims, input and output in files on the worker's
 * machine:
 *
 *   live/ID/manifest.json     written last, so it says that the sandbox is complete
 *   live/ID/pins.json         the mounts from `setMounts`
 *   live/ID/processes/NAME/   see process-folder.ts
 *   markers/ID.NAME           the claim on a process name, which outlives the sandbox
 *
 * Processes that an earlier release started use these files too, so their format cannot change.
 */
export abstract class StateFolderDriver {
  /** Held, under the sandbox's id, while a sandbox is being removed. */
  protected readonly locks = new KeyedMutex();

  constructor(private readonly stateFolder: string) {}

  /** Creates the sandbox itself, once its folder exists. */
  protected abstract createSandbox(
    id: string,
    spec: SandboxSpec,
    options: ProgressOptions,
  ): Promise<Manifest>;
  /** Removes the sandbox and its folder. The sandbox may be half created, or half removed. */
  protected abstract removeSandbox(id: string): Promise<void>;
  /**
   * Removes what a process has outside its folder. The process and its descendants are gone when
   * this is called.
   */
  protected abstract cleanUpAfter(id: string, name: string): Promise<void>;
  /** Reads the process's `exit` file. */
  protected abstract readExit(id: string, name: string): Promise<ProcessEnd>;
  /** Called when the file `input` has grown, or has been closed. */
  protected abstract announceInput(id: string, name: string, isClosed: boolean): Promise<void>;

  async create(id: string, spec: SandboxSpec, options: ProgressOptions): Promise<Manifest> {
    mkdirSync(join(this.folderOf(id), 'processes'), { recursive: true, mode: 0o700 });
    mkdirSync(join(this.stateFolder, 'markers'), { recursive: true, mode: 0o700 });
    const manifest = await this.createSandbox(id, spec, options);
    writeState(this.#manifestFile(id), manifest);
    return manifest;
  }

  async manifest(id: string): Promise<Manifest | undefined> {
    return readState<Manifest>(this.#manifestFile(id));
  }

  async list(): Promise<string[]> {
    return namesIn(join(this.stateFolder, 'live'));
  }

  remove(id: string): Promise<void> {
    return this.locks.take(id, async () => {
      if (existsSync(this.folderOf(id))) await this.removeSandbox(id);
    });
  }

  async setMounts(id: string, mounts: Mount[]): Promise<Manifest> {
    return this.recordMounts(id, this.requireManifest(id), mounts);
  }

  /** Stores a sandbox's manifest with these mounts added, and returns it. */
  protected recordMounts(id: string, before: Manifest, mounts: Mount[]): Manifest {
    const kept = before.mounts.filter(({ path }) => !mounts.some((mount) => mount.path === path));
    const manifest = { ...before, mounts: [...kept, ...mounts] };
    writeState(this.#manifestFile(id), manifest);
    writeState(this.#mountsFile(id), { mounts });
    return manifest;
  }

  async fence(id: string, name: string): Promise<boolean> {
    const folder = this.processFolder(id, name);
    mkdirSync(dirname(folder.marker), { recursive: true, mode: 0o700 });
    if (folder.claim('tombstone')) await syncToDisk(dirname(folder.marker));
    return folder.owner() === 'tombstone';
  }

  async markCancelled(id: string, name: string, how: CancelMark): Promise<void> {
    const folder = this.processFolder(id, name);
    if (folder.exists() && !folder.hasExit()) folder.recordStop(how);
  }

  watchProcess(id: string, name: string, until: AbortSignal): WhileQuiet {
    return watchFolder(this.processFolder(id, name).path, until);
  }

  async readEnd(id: string, name: string): Promise<ProcessEnd> {
    const folder = this.processFolder(id, name);
    if (!folder.hasExit()) return { kind: 'lost' };
    const end = await this.readExit(id, name);
    return end.kind === 'exited' ? { ...end, stoppedFor: whyStopped(end, folder.stopReason()) } : end;
  }

  async processNames(id: string): Promise<string[]> {
    return namesIn(join(this.folderOf(id), 'processes'));
  }

  async removeProcess(id: string, name: string): Promise<void> {
    await this.cleanUpAfter(id, name);
    await rm(this.processFolder(id, name).path, { recursive: true, force: true });
  }

  async forgetStarts(beforeMs: number): Promise<void> {
    const folder = join(this.stateFolder, 'markers');
    for (const name of namesIn(folder)) {
      const marker = join(folder, name);
      const isOld = (await lstat(marker)).mtimeMs < beforeMs;
      if (isOld && !existsSync(this.folderOf(name.replace(/\..*/, '')))) await rm(marker, { force: true });
    }
  }

  async statInput(id: string, name: string): Promise<InputStats> {
    const input = this.#input(id, name);
    return { bytes: input.bytes, isClosed: input.isClosed };
  }

  async appendInput(id: string, name: string, added: Input): Promise<void> {
    const input = this.#input(id, name);
    await input.append(added);
    await this.announceInput(id, name, input.isClosed);
  }

  async inputProgress(id: string, name: string, inputId: string): Promise<InputProgress> {
    const progress = this.#input(id, name).progressOf(inputId);
    // The worker that wrote the input may have died before it announced the input.
    if (progress !== 'none') await this.announceInput(id, name, false);
    return progress;
  }

  statOutput(id: string, name: string, stream: StreamName): Promise<OutputStats> {
    return this.#output(id, name, stream).stat();
  }

  readOutput(id: string, name: string, stream: StreamName, range: ByteRange): Promise<Readable> {
    return this.#output(id, name, stream).read(range);
  }

  overwriteOutput(
    id: string,
    name: string,
    stream: StreamName,
    masked: AsyncIterable<Buffer>,
  ): Promise<void> {
    return this.#output(id, name, stream).overwrite(masked);
  }

  /** If the artifact store is on the same filesystem, it hard-links the file instead of copying it. */
  async saveOutput(
    id: string,
    name: string,
    stream: StreamName,
    { artifacts, provenance }: ArtifactDestination,
  ): Promise<Artifact | undefined> {
    const file = this.processFolder(id, name).file(stream);
    return existsSync(file) ? artifacts.storeFile(file, provenance) : undefined;
  }

  protected folderOf(id: string): string {
    return join(this.stateFolder, 'live', id);
  }

  protected processFolder(id: string, name: string): ProcessFolder {
    return new ProcessFolder(
      join(this.folderOf(id), 'processes', name),
      join(this.stateFolder, 'markers', `${id}.${name}`),
    );
  }

  /** Makes the folder of a process that is about to start. */
  protected async makeProcessFolder(id: string, name: string, spec: ProcessSpec): Promise<ProcessFolder> {
    const folder = this.processFolder(id, name);
    this.requireManifest(id);
    mkdirSync(folder.path, { recursive: true, mode: 0o700 });
    if (hasOpenInput(spec)) await new ProcessInput(folder).create(spec);
    return folder;
  }

  /** Throws `sandbox_lost` if the sandbox is gone. */
  protected requireManifest(id: string): Manifest {
    const manifest = readState<Manifest>(this.#manifestFile(id));
    if (manifest) return manifest;
    throw sandboxLost(id);
  }

  /** The mounts from `setMounts`, outermost first. */
  protected workspaceMountsOf(id: string): Mount[] {
    return readState<{ mounts: Mount[] }>(this.#mountsFile(id))?.mounts ?? [];
  }

  #input(id: string, name: string): ProcessInput {
    return new ProcessInput(this.processFolder(id, name));
  }

  #output(id: string, name: string, stream: StreamName): OutputFile {
    return new OutputFile(this.processFolder(id, name).file(stream));
  }

  #mountsFile(id: string): string {
    return join(this.folderOf(id), 'pins.json');
  }

  #manifestFile(id: string): string {
    return join(this.folderOf(id), 'manifest.json');
  }
}

function namesIn(folder: string): string[] {
  return existsSync(folder) ? readdirSync(folder) : [];
}
