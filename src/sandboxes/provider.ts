import type { Duplex } from 'node:stream';
import { CANCEL_GRACE_MS, type CancelSignal } from '../shared/cancel-signal.js';
import { KeyedMutex } from '../shared/keyed-mutex.js';
import { poll } from '../shared/poll.js';
import type { Manifest } from '../shared/record.js';
import type { Accept, Listener, NetworkHandler, NetworkListener } from './connections.js';
import type { Diagnosis } from './diagnosis.js';
import type { ProviderFeature, SandboxDriver } from './driver.js';
import type { InputProgress } from './input.js';
import type { SavedMemory } from './memory.js';
import type { ProcessSpec } from './process-spec.js';
import { SandboxProcess } from './sandbox-process.js';
import type { Mount, ProgressOptions, SandboxSpec } from './sandbox-spec.js';
import type { ToolRun, ToolSpec } from './tool-run.js';

/** One sandbox of one provider. */
export interface Sandbox {
  provider: SandboxProvider;
  id: string;
}

/**
 * Appended to a sandbox's id to form its sidecar's id. Existing sandboxes have it in their ids, so it cannot
 * change.
 */
export const SIDECAR_SUFFIX = '-annex';

/**
 * Returns a sandbox's sidecar: a second sandbox, for the browser, that shares no files with the first and is
 * destroyed with it.
 */
export const sidecarOf = ({ provider, id }: Sandbox): Sandbox => ({ provider, id: id + SIDECAR_SUFFIX });

/**
 * Creates sandboxes and runs processes in them, through a driver. This class and `SandboxProcess` hold the rules
 * that are the same for every driver: a sandbox is created once, a process starts once, an input is written once,
 * and a kill is confirmed. Each method is safe to call again after a crash.
 */
export class SandboxProvider {
  /** Keyed by sandbox id. */
  readonly #sandboxLocks = new KeyedMutex();
  /** Keyed by `id.name`. Two launches of a name would overwrite each other's files, and two inputs would mix. */
  readonly #processLocks = new KeyedMutex();
  /** The launches in progress, which the driver may not list yet. */
  readonly #launching = new Set<{ id: string; name: string; done: Promise<void> }>();
  /** The grace periods in progress, keyed by `id.name`. A second signal would interrupt the process's clean-up. */
  readonly #graces = new Map<string, Promise<void>>();

  constructor(
    private readonly driver: SandboxDriver,
    /** Called before the driver creates a sandbox. */
    private readonly beforeCreate?: () => void,
  ) {}

  get name(): string {
    return this.driver.name;
  }

  get features(): ProviderFeature[] {
    return this.driver.features;
  }

  /** Reports what the provider can offer on this machine, and any problems that limit it. */
  diagnose(): Promise<Diagnosis> {
    return this.driver.diagnose();
  }

  /** Like `diagnose`, with slow checks added, such as starting a sandbox. */
  diagnoseFully(): Promise<Diagnosis> {
    return this.driver.diagnoseFully?.() ?? this.diagnose();
  }

  /** Whether a sandbox can share the loopback interface of another, by `SandboxSpec.networkOf`. */
  get canShareLoopback(): boolean {
    return !this.driver.hasPrivateLoopbacks;
  }

  /** Removes what the driver keeps ready for later sandboxes, as the worker stops. Sandboxes live on. */
  async close(): Promise<void> {
    await this.driver.close?.();
  }

  /** Creates a sandbox and returns its manifest. A sandbox that was created before is left as it is. */
  async create(id: string, spec: SandboxSpec, options: ProgressOptions = {}): Promise<Manifest> {
    const existing = await this.driver.manifest(id);
    if (existing) return existing;
    // An earlier attempt may have left half a sandbox.
    await this.destroy(id);
    this.beforeCreate?.();
    return this.driver.create(id, spec, options);
  }

  /** Lists the ids of all sandboxes. */
  list(): Promise<string[]> {
    return this.driver.list();
  }

  /** Kills every process of a sandbox, and removes the sandbox and its sidecar. */
  async destroy(id: string): Promise<void> {
    if (!id.endsWith(SIDECAR_SUFFIX)) await this.destroy(id + SIDECAR_SUFFIX);
    await this.#sandboxLocks.take(id, async () => {
      const launches = [...this.#launching].filter((launch) => launch.id === id);
      const names = new Set([...launches.map(({ name }) => name), ...(await this.driver.processNames(id))]);
      await Promise.all([...names].map((name) => this.kill(id, name)));
      // Wait for the launches in progress. They run nothing after the kill, but may still be creating a
      // container or a cgroup that `remove` must find.
      await Promise.allSettled(launches.map(({ done }) => done));
      await this.driver.remove(id);
    });
  }

  /**
   * Starts a process, unless this name was ever started, or was barred by `fence`. The process outlives the
   * worker.
   */
  start(id: string, name: string, spec: ProcessSpec): Promise<void> {
    return this.#processLocks.take(`${id}.${name}`, async () => {
      if ((await this.driver.processState(id, name)) !== 'unused') return;
      // Register the launch under the sandbox's lock. A concurrent `destroy` then either sees the launch and
      // kills it, or has finished before the launch begins.
      const launch = await this.#sandboxLocks.take(id, async () => {
        const begun = { id, name, done: this.driver.launch(id, name, spec) };
        this.#launching.add(begun);
        return begun;
      });
      await launch.done.finally(() => this.#launching.delete(launch));
    });
  }

  /** Returns a process that was started, by this worker or an earlier one, and otherwise undefined. */
  async attach(id: string, name: string): Promise<SandboxProcess | undefined> {
    const state = await this.driver.processState(id, name);
    if (state === 'unused' || state === 'fenced') return undefined;
    return new SandboxProcess(this.driver, id, name, this.#processLocks);
  }

  /**
   * Prevents a process from ever starting under this name, and returns true. Returns false if the process has
   * already started.
   */
  fence(id: string, name: string): Promise<boolean> {
    return this.driver.fence(id, name);
  }

  /**
   * Kills a process, and resolves once it and all its descendants are gone. A process that has not started is
   * prevented from starting. With `signal`, the process first gets that signal and a short time to exit.
   */
  async kill(id: string, name: string, signal?: CancelSignal): Promise<void> {
    if (await this.driver.fence(id, name)) return;
    if (signal) {
      const key = `${id}.${name}`;
      if (!this.#graces.has(key))
        this.#graces.set(
          key,
          this.#giveGrace(id, name, signal).finally(() => this.#graces.delete(key)),
        );
      await this.#graces.get(key);
    }
    await this.driver.markCancelled(id, name, 'cancelled');
    await poll(async () => {
      // Read the state before the kill. While the state is `running`, the supervisor may still start the
      // program just after this kill, so another pass is needed.
      const hasEnded = (await this.driver.processState(id, name)) !== 'running';
      return (await this.driver.killTree(id, name)) && hasEnded;
    });
  }

  async #giveGrace(id: string, name: string, signal: CancelSignal): Promise<void> {
    const attached = await this.attach(id, name);
    // A program that has not begun, or has ended, has nothing to clean up.
    if (!attached || (await attached.commands()).length === 0) return;
    await this.driver.markCancelled(id, name, 'interrupted');
    await attached.signal(signal);
    const deadline = performance.now() + CANCEL_GRACE_MS;
    await poll(async () => performance.now() >= deadline || attached.hasEnded());
  }

  /**
   * Kills a process, and removes its output and other files. Its name stays claimed, so that the process
   * cannot start again.
   */
  async forget(id: string, name: string): Promise<void> {
    await this.kill(id, name);
    await this.driver.removeProcess(id, name);
  }

  /** Lists the names of the processes that have been started and not forgotten. */
  processNames(id: string): Promise<string[]> {
    return this.driver.processNames(id);
  }

  /** Tells how much of the input with this id has been written, even after the process has been forgotten. */
  inputProgress(id: string, name: string, inputId: string): Promise<InputProgress> {
    return this.driver.inputProgress(id, name, inputId);
  }

  /**
   * Makes each of these workspace paths a read-only or writable bind mount for every later process, and
   * returns the new manifest.
   */
  setMounts(id: string, mounts: Mount[], options?: ProgressOptions): Promise<Manifest> {
    return this.driver.setMounts(id, mounts, options);
  }

  /** Runs a short script of Writ's own inside the sandbox. The script ends when the worker does. */
  tool(id: string, spec: ToolSpec): Promise<ToolRun> {
    return this.driver.tool(id, spec);
  }

  /** Listens on a loopback port of the sandbox and passes each connection to `accept`, while the worker lives. */
  listen(id: string, port: number, accept: Accept, options: ProgressOptions = {}): Promise<Listener> {
    return this.driver.listen(id, port, accept, options);
  }

  /** Passes one action's connections and DNS queries to `handler`, while the worker lives. */
  joinNetwork(id: string, handler: NetworkHandler): Promise<NetworkListener> {
    return this.driver.joinNetwork(id, handler);
  }

  /** Connects to a loopback port of the sandbox. It fails with ECONNREFUSED if nothing listens there. */
  dial(id: string, port: number): Promise<Duplex> {
    return this.driver.dial(id, port);
  }

  /**
   * Runs `work` while the sandbox's processes are frozen and no new one starts. With `staysFrozen`, they run on only
   * if `work` fails.
   */
  whileFrozen<T>(id: string, { staysFrozen }: { staysFrozen: boolean }, work: () => Promise<T>): Promise<T> {
    return this.#sandboxLocks.take(id, async () => {
      await Promise.allSettled([...this.#launching].filter((one) => one.id === id).map(({ done }) => done));
      let mustThaw = true;
      try {
        await this.driver.freeze?.(id);
        const result = await work();
        mustThaw = !staysFrozen;
        return result;
      } finally {
        if (mustThaw) await this.thaw(id);
      }
    });
  }

  /** Lets frozen processes run on, such as those of a sandbox that was created from saved memory. */
  async thaw(id: string): Promise<void> {
    await this.driver.thaw?.(id);
  }

  /** Saves the memory, disks and processes of a frozen sandbox. */
  async saveMemory(id: string): Promise<SavedMemory> {
    if (!this.driver.saveMemory) throw new Error(`The provider ${this.name} cannot save memory`);
    return this.driver.saveMemory(id);
  }

  /** Writes the sandbox's cached file changes through to storage. */
  async flush(id: string): Promise<void> {
    await this.driver.flush?.(id);
  }

  /**
   * Whether a disk write was lost after the sandbox had been told that it succeeded, as when the host's disk
   * fills.
   */
  async hasLostWrites(id: string): Promise<boolean> {
    return (await this.driver.hasLostWrites?.(id)) ?? false;
  }

  /** Ends every process without the guest's help, and keeps the files. It needs the feature `root`. */
  async powerOff(id: string): Promise<void> {
    await this.driver.powerOff?.(id);
  }

  /** Says why, if the sandbox is known to have been destroyed from outside, as a pod is by an eviction. */
  async lossOf(id: string): Promise<string | undefined> {
    return this.driver.lossOf?.(id);
  }

  /** Deletes the claims on process names that are older than `beforeMs` and whose sandboxes are gone. */
  forgetStarts(beforeMs: number): Promise<void> {
    return this.driver.forgetStarts(beforeMs);
  }

  /** Removes the sandboxes that this host has no record of, and those of the hosts that are gone. Returns how many. */
  async removeLeaked(goneHosts: string[]): Promise<number> {
    return (await this.driver.removeLeaked?.(goneHosts)) ?? 0;
  }

  /** Removes every stored `Base` (shared initial files) except the named ones. */
  async forgetBases(kept: string[]): Promise<void> {
    await this.driver.forgetBases?.(kept);
  }
}
