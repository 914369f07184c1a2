import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { MicrovmConfig } from '../../config/microvm.js';
import { logFailure } from '../../shared/background-failure.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { Manifest } from '../../shared/record.js';
import { readState, writeState } from '../../stores/private-file.js';
import { AgentDriver } from '../agent/driver.js';
import { newAgentKey } from '../agent/variables.js';
import type { Diagnosis } from '../diagnosis.js';
import type { ProviderFeature, SandboxDriver } from '../driver.js';
import { sandboxLost } from '../errors.js';
import { Inspection } from '../inspection.js';
import { memoryUnavailable, type SavedMemory } from '../memory.js';
import type { ProcessEnd } from '../process-state.js';
import type { Mount, ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import { bootSettings, mountScript } from './boot-settings.js';
import { BootedTemplates } from './booted-templates.js';
import { diagnosisOf, failureIn, stopCauseOf } from './diagnose.js';
import { findImage, type VmImage } from './images/store.js';
import { inspectHost, type VmHost } from './inspect-host.js';
import { hardwareFor, type Machine } from './machine.js';
import { limitsOf, manifestOf } from './manifest.js';
import { fittingImageOf, layoutOf } from './memory/fit.js';
import { FREEZE, THAW, TRIM } from './memory/freezer.js';
import { adoptProcess, dropProcesses } from './memory/processes.js';
import { copyProcesses, packSandbox, unpackSandbox } from './memory/saved-sandbox.js';
import { ensureRuntimeDisk, runtimeDiskOf } from './runtime-disk.js';
import { Vm, type VmSpec } from './vm.js';
import { warmUp } from './warm-up.js';

export type MicrovmSettings = MicrovmConfig & { stateFolder: string; maxOutputMb: number };

/** Root can disable the agent, so the host waits only briefly for it to kill a process or to sync the disk. */
const GRACE_MS = { kvm: 5000, tcg: 20_000 };

/** What a sandbox's VM is made from. It is stored as `machine.json`, before the manifest is. */
interface Origin {
  machine: Machine;
  limits: Manifest['limits'];
}

/** Sandboxes that are one virtual machine each, with the agent on a serial port. */
export class MicrovmDriver extends AgentDriver implements SandboxDriver {
  readonly name = 'microvm';
  readonly features: ProviderFeature[] = ['images', 'sharedPids', 'root', 'memory'];
  readonly hasPrivateLoopbacks = true;
  readonly #host = new Inspection<VmHost>(() => inspectHost(this.settings));
  readonly #templates: BootedTemplates;
  /** By a template's name, so that sandboxes which start together wait for one boot. */
  readonly #firstBoots = new KeyedMutex();
  /** The name of the runtime disk, by image digest. */
  readonly #runtimes = new Map<string, Promise<string>>();
  /** The sandboxes whose VM is starting for the first time. If it stops, there is nothing to boot again. */
  readonly #starting = new Set<string>();
  /** Why each sandbox's VM last stopped. */
  readonly #stopCauses = new Map<string, string>();

  constructor(private readonly settings: MicrovmSettings) {
    super(settings.stateFolder);
    this.#templates = new BootedTemplates(join(settings.folder, 'booted'));
  }

  async diagnose(): Promise<Diagnosis> {
    return diagnosisOf(await this.#host.result(), this.settings);
  }

  override async setMounts(id: string, mounts: Mount[]): Promise<Manifest> {
    await this.#runAsRoot(id, mountScript(mounts));
    return super.setMounts(id, mounts);
  }

  async flush(id: string): Promise<void> {
    await this.#runAsRoot(id, 'sync');
  }

  async powerOff(id: string): Promise<void> {
    // The guest gets a moment to write its files to the disk. The next call boots that disk again.
    const synced = this.#vm(id).isRunning && this.flush(id).catch(() => {});
    await Promise.race([synced, sleep(this.killWithinMs(id), undefined, { ref: false })]);
    await this.locks.take(id, () => this.#vm(id).stop());
    this.disconnect(id);
  }

  async freeze(id: string): Promise<void> {
    this.requireManifest(id);
    writeFileSync(this.#frozenMarker(id), '');
    await this.#runAsRoot(id, FREEZE);
  }

  async thaw(id: string): Promise<void> {
    if (!existsSync(this.#frozenMarker(id))) return;
    if (this.#vm(id).isRunning) {
      // The guest's clock stands still while the VM is being saved.
      await this.#refresh(id);
      await this.#runAsRoot(id, THAW);
    }
    rmSync(this.#frozenMarker(id), { force: true });
  }

  async saveMemory(id: string): Promise<SavedMemory> {
    const host = await this.#host.required();
    const { machine, limits } = this.#originOf(id);
    const saved = this.#savedFolder(id);
    const discard = (): Promise<void> => rm(saved, { recursive: true, force: true });
    const description = {
      machine,
      limits,
      reference: this.requireManifest(id).image?.reference,
      runtimeLayout: await layoutOf(runtimeDiskOf(this.settings.folder, machine.runtime)),
      key: this.agentKeyOf(id),
      mounts: this.workspaceMountsOf(id),
    };
    await this.#runAsRoot(id, TRIM);
    await discard();
    mkdirSync(saved, { mode: 0o700 });
    try {
      // A new session would let the VM run, so the lock keeps one from beginning.
      await this.locks.take(id, () => this.#vm(id).save(host, saved));
      const names = await copyProcesses(join(this.folderOf(id), 'processes'), saved);
      return {
        read: (kept) =>
          packSandbox(saved, { ...description, kept, dropped: names.filter((name) => !kept.includes(name)) }),
        discard,
      };
    } catch (error) {
      await discard();
      throw error;
    }
  }

  protected async createSandbox(id: string, spec: SandboxSpec, options: ProgressOptions): Promise<Manifest> {
    if (spec.memory) return this.#createFromMemory(id, spec, spec.memory(), options);
    const host = await this.#host.required();
    const { accel, maxOutputMb } = this.settings;
    const reference = spec.imageRef ?? this.settings.image;
    const preferred = spec.preferredImage && findImage(this.settings.folder, spec.preferredImage);
    const image = preferred || this.#requireImage(reference);
    const limits = limitsOf(host, spec.budget, maxOutputMb);
    const machine: Machine = {
      hypervisor: host.hypervisor.version,
      accel,
      image: image.digest,
      runtime: await this.#runtimeFor(host, image),
      ...hardwareFor(limits),
    };
    writeState(this.#originFile(id), { machine, limits } satisfies Origin);
    await this.#startFirst(id, options, () => this.#startFresh(id, options));
    return manifestOf(machine, image, reference, limits);
  }

  /** A saved sandbox keeps its image and its agent, even if newer ones have been built since. */
  async #createFromMemory(
    id: string,
    spec: SandboxSpec,
    packed: AsyncIterable<Buffer>,
    options: ProgressOptions,
  ): Promise<Manifest> {
    const host = await this.#host.required();
    const folder = this.#savedFolder(id);
    options.progress?.('Reading the memory image');
    const saved = await unpackSandbox(packed, folder, options.signal);
    const { machine, limits, kept, dropped } = saved;
    const reference = spec.imageRef ?? saved.reference ?? machine.image;
    const image = await fittingImageOf(saved, { ...this.settings, host, reference, budget: spec.budget });
    writeState(this.#originFile(id), { machine, limits } satisfies Origin);
    writeFileSync(this.#frozenMarker(id), '');
    await this.#startFirst(id, options, async () => {
      await this.#restore(id, folder, saved.key);
      const agent = await this.agent(id);
      await dropProcesses(agent, dropped, this.answerWithinMs);
      for (const name of kept) await adoptProcess(agent, folder, name, this.processFolder(id, name));
    }).catch((error) => {
      options.signal?.throwIfAborted();
      const reason = failureIn(this.#vm(id).lastWords) ?? messageOf(error.cause ?? error);
      throw memoryUnavailable(`the VM did not start from its memory (${reason})`, error);
    });
    await rm(folder, { recursive: true, force: true });
    return this.recordMounts(id, manifestOf(machine, image, reference, limits), saved.mounts);
  }

  /** Runs `start`, which starts a sandbox's VM for the first time, and stops the VM if that fails. */
  async #startFirst(id: string, options: ProgressOptions, start: () => Promise<void>): Promise<void> {
    const giveUp = (): void => void this.#vm(id).stop().catch(logFailure('Stopping a VM'));
    options.signal?.addEventListener('abort', giveUp);
    this.#starting.add(id);
    try {
      await start();
    } catch (cause) {
      await this.#vm(id).stop();
      if (cause instanceof WritError) throw cause;
      const reason = failureIn(this.#vm(id).lastWords) ?? messageOf(cause);
      throw new WritError('provision_failed', `The VM did not start (${reason}). Run \`writ doctor\`.`, {
        cause,
      });
    } finally {
      this.#starting.delete(id);
      options.signal?.removeEventListener('abort', giveUp);
    }
  }

  /** Boots the VM again if it has stopped, as after a kernel panic or a reboot of the host. */
  protected async openStream(id: string): Promise<Duplex> {
    const vm = this.#vm(id);
    if (this.#starting.has(id)) return vm.openAgentPort();
    if (!vm.hasDisk) throw sandboxLost(id);
    if (vm.isRunning) await vm.resume(await this.#host.required());
    else {
      if (vm.lastWords) this.#stopCauses.set(id, stopCauseOf(vm.lastWords));
      await this.#boot(id);
    }
    return vm.openAgentPort();
  }

  protected async stopAgent(id: string): Promise<void> {
    const vm = this.#vm(id);
    const isDiskFull = await this.#host
      .required()
      .then((host) => vm.isWaitingForDisk(host))
      .catch(() => false);
    // The cause comes first, since a session fails as soon as the VM stops. The lock keeps a new boot from replacing it.
    await this.locks.take(id, async () => {
      this.#stopCauses.set(
        id,
        isDiskFull
          ? "The host's disk was full, so Writ stopped its VM."
          : 'Its VM stopped answering, or ignored a kill, so Writ stopped the VM.',
      );
      await vm.stop();
      await rm(join(this.folderOf(id), 'console'), { force: true });
    });
  }

  protected override killWithinMs(id: string): number {
    // A VM does not run while its memory is being saved.
    return existsSync(this.#frozenMarker(id)) ? super.killWithinMs(id) : GRACE_MS[this.settings.accel];
  }

  protected override async isAgentStopped(id: string): Promise<boolean> {
    return !this.#vm(id).isRunning;
  }

  protected override endWithAgent(id: string): ProcessEnd {
    return { kind: 'lost', cause: this.#stopCauses.get(id) ?? 'Its VM stopped, as in a reboot.' };
  }

  protected async removeSandbox(id: string): Promise<void> {
    await this.#vm(id).stop();
    await rm(this.folderOf(id), { recursive: true, force: true });
    this.#stopCauses.delete(id);
  }

  /** Starts from the booted template. If there is none, this sandbox's VM boots, and is saved as the template. */
  async #startFresh(id: string, { signal, progress }: ProgressOptions): Promise<void> {
    const name = sha256(JSON.stringify(this.#originOf(id))).slice(0, 32);
    const template =
      this.#templates.find(name) ??
      (await this.#firstBoots.take(
        name,
        async () => {
          const found = this.#templates.find(name);
          if (found) return found;
          progress?.('Booting the first VM of this size');
          return void (await this.#bootAsTemplate(id, name));
        },
        signal,
      ));
    if (!template) return;
    try {
      await this.#restore(id, template.saved, template.key);
    } catch (error) {
      signal?.throwIfAborted();
      // A template can be damaged, or be from before a change of the host's CPU.
      logFailure('Starting from a booted template')(error);
      await this.#vm(id).stop();
      await this.#templates.remove(name);
      await rm(join(this.folderOf(id), 'disk'), { force: true });
      await this.#bootAsTemplate(id, name);
    }
  }

  async #bootAsTemplate(id: string, name: string): Promise<void> {
    const key = newAgentKey();
    this.disconnect(id);
    this.setAgentKey(id, key);
    await this.#boot(id);
    await warmUp(await this.agent(id), this.#originOf(id).limits);
    const host = await this.#host.required();
    await this.#templates
      .add(name, key, (folder) => this.#vm(id).save(host, folder))
      .catch(logFailure('Saving a booted template'));
    await this.#makeUnique(id);
  }

  /** Starts a copy of a saved VM, whose agent has the session key `key`. */
  async #restore(id: string, saved: string, key: string): Promise<void> {
    this.setAgentKey(id, key);
    await this.#vm(id).restore(await this.#specOf(id), saved);
    await this.#makeUnique(id);
  }

  /** Every copy of a saved VM has the same session key, random state and time. This gives the VM its own. */
  async #makeUnique(id: string): Promise<void> {
    const key = newAgentKey();
    await this.#refresh(id, key);
    this.setAgentKey(id, key);
  }

  async #refresh(id: string, key?: string): Promise<void> {
    const agent = await this.agent(id);
    await agent.call({ type: 'restored', key, entropy: randomBytes(64).toString('hex'), timeMs: Date.now() });
  }

  async #boot(id: string): Promise<void> {
    const { machine, limits } = this.#originOf(id);
    const variables = {
      ...this.#requireImage(machine.image).env,
      ...this.agentVariables(id, limits, { isVm: true }),
    };
    await this.#vm(id).boot(
      await this.#specOf(id),
      bootSettings(limits, variables, this.workspaceMountsOf(id)),
    );
  }

  async #specOf(id: string): Promise<VmSpec> {
    const host = await this.#host.required();
    const { machine, limits } = this.#originOf(id);
    const { kernel, initramfs, root } = this.#requireImage(machine.image);
    const runtime = runtimeDiskOf(this.settings.folder, machine.runtime);
    return { host, machine, files: { kernel, initramfs, root, runtime }, cpu: limits.cpu.value };
  }

  async #runAsRoot(id: string, script: string): Promise<void> {
    const { stdout, finished } = await this.tool(id, { script, overridePermissions: true });
    stdout.resume();
    await finished;
  }

  async #runtimeFor(host: VmHost, image: VmImage): Promise<string> {
    const { folder } = this.settings;
    const known = await this.#runtimes.get(image.digest)?.catch(() => undefined);
    if (known && existsSync(runtimeDiskOf(folder, known))) return known;
    const making = this.#firstBoots.take('runtime', () => ensureRuntimeDisk(host, folder, image));
    this.#runtimes.set(image.digest, making);
    return making;
  }

  #requireImage(reference: string): VmImage {
    const image = findImage(this.settings.folder, reference);
    if (image) return image;
    throw new WritError(
      'provision_failed',
      `This host has no microVM image "${reference}". Make it with \`writ image build\`; \`writ image list\` shows what there is.`,
    );
  }

  #vm(id: string): Vm {
    return new Vm(this.folderOf(id));
  }

  #originOf(id: string): Origin {
    const origin = readState<Origin>(this.#originFile(id));
    if (origin) return origin;
    throw sandboxLost(id);
  }

  /** Exists while the sandbox's processes may be frozen. */
  #frozenMarker(id: string): string {
    return join(this.folderOf(id), 'frozen');
  }

  /** Holds a saved sandbox on its way to or from the artifact store. */
  #savedFolder(id: string): string {
    return join(this.folderOf(id), 'saved');
  }

  #originFile(id: string): string {
    return join(this.folderOf(id), 'machine.json');
  }
}
