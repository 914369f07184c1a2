import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import type { MicrovmConfig } from '../../config/microvm.js';
import { logFailure } from '../../shared/background-failure.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { Manifest } from '../../shared/record.js';
import { readState, writeState } from '../../stores/private-file.js';
import { AgentDriver } from '../agent/driver.js';
import { newAgentKey } from '../agent/variables.js';
import { sandboxLost } from '../errors.js';
import { Inspection } from '../inspection.js';
import type { ProcessEnd } from '../process-state.js';
import type { ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import { bootSettings } from './boot-settings.js';
import { BootedTemplates } from './booted-templates.js';
import { failureIn, stopCauseOf } from './diagnose.js';
import { findImage, type VmImage } from './images/store.js';
import { inspectHost, type VmHost } from './inspect-host.js';
import { cpuFeaturesFor, hardwareFor, type Machine } from './machine.js';
import { limitsOf, manifestOf } from './manifest.js';
import { ensureRuntimeDisk, layoutOf, runtimeDiskOf } from './runtime-disk.js';
import { Vm, type VmSpec } from './vm.js';
import { warmUp } from './warm-up.js';

export type MicrovmSettings = MicrovmConfig & { stateFolder: string; maxOutputMb: number };

/** What a sandbox's VM is made from. It is stored as `machine.json`, before the manifest is. */
interface Origin {
  machine: Machine;
  limits: Manifest['limits'];
}

/** The half of `MicrovmDriver` that starts each sandbox's VM, boots it again after a crash, and stops it. */
export abstract class VmDriver extends AgentDriver {
  protected readonly host = new Inspection<VmHost>(() => inspectHost(this.settings));
  readonly #templates: BootedTemplates;
  /** By a template's name, so that sandboxes which start together wait for one boot. */
  readonly #firstBoots = new KeyedMutex();
  /** The name of the runtime disk, by image digest. */
  readonly #runtimes = new Map<string, Promise<string>>();
  /** The sandboxes whose VM is starting for the first time. If it stops, there is nothing to boot again. */
  readonly #starting = new Set<string>();
  /** Why each sandbox's VM last stopped. */
  readonly #stopCauses = new Map<string, string>();

  constructor(protected readonly settings: MicrovmSettings) {
    super(settings.stateFolder);
    this.#templates = new BootedTemplates(join(settings.folder, 'booted'));
  }

  protected async createSandbox(id: string, spec: SandboxSpec, options: ProgressOptions): Promise<Manifest> {
    const host = await this.host.required();
    const { accel, maxOutputMb } = this.settings;
    const reference = spec.imageRef ?? this.settings.image;
    const preferred = spec.preferredImage && findImage(this.settings.folder, spec.preferredImage);
    const image = preferred || this.#requireImage(reference);
    const limits = limitsOf(host, spec.budget, maxOutputMb);
    const machine: Machine = {
      hypervisor: host.hypervisor.version,
      accel,
      cpuFeatures: cpuFeaturesFor(accel),
      image: image.digest,
      runtime: await this.#runtimeFor(host, image),
      ...hardwareFor(limits),
    };
    await this.startFirst(id, { machine, limits }, options, () => this.#startFresh(id, options));
    return manifestOf(machine, image, reference, limits);
  }

  /** Runs `start`, which starts a sandbox's VM for the first time, and stops the VM if that fails. */
  protected async startFirst(
    id: string,
    origin: Origin,
    options: ProgressOptions,
    start: () => Promise<void>,
  ): Promise<void> {
    writeState(this.#originFile(id), origin);
    const giveUp = (): void => void this.vm(id).stop().catch(logFailure('Stopping a VM'));
    options.signal?.addEventListener('abort', giveUp);
    this.#starting.add(id);
    try {
      await start();
    } catch (cause) {
      await this.vm(id).stop();
      if (cause instanceof WritError) throw cause;
      const reason = failureIn(this.vm(id).consoleTail) ?? messageOf(cause);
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
    const vm = this.vm(id);
    if (this.#starting.has(id)) return vm.openAgentPort();
    if (!vm.hasDisk) throw sandboxLost(id);
    if (vm.isRunning) await vm.resume(await this.host.required());
    else {
      if (vm.consoleTail) this.#stopCauses.set(id, stopCauseOf(vm.consoleTail));
      await this.#boot(id);
    }
    return vm.openAgentPort();
  }

  protected async stopAgent(id: string): Promise<void> {
    const vm = this.vm(id);
    const isDiskFull = await this.host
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

  protected override async isAgentStopped(id: string): Promise<boolean> {
    return !this.vm(id).isRunning;
  }

  protected override endWithAgent(id: string): ProcessEnd {
    return { kind: 'lost', cause: this.#stopCauses.get(id) ?? 'Its VM stopped, as in a reboot.' };
  }

  protected async removeSandbox(id: string): Promise<void> {
    await this.vm(id).stop();
    await rm(this.folderOf(id), { recursive: true, force: true });
    this.#stopCauses.delete(id);
  }

  /** Starts from the booted template. If there is none, this sandbox's VM boots, and is saved as the template. */
  async #startFresh(id: string, { signal, progress }: ProgressOptions): Promise<void> {
    const origin = this.originOf(id);
    const layout = await layoutOf(runtimeDiskOf(this.settings.folder, origin.machine.runtime));
    const name = sha256(JSON.stringify([origin, layout, bootSettings(origin.limits, {}, [])])).slice(0, 32);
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
      await this.restore(id, template.saved, template.key);
    } catch (error) {
      signal?.throwIfAborted();
      // A template can be damaged, or be from before a change of the host's CPU.
      logFailure('Starting from a booted template')(error);
      await this.vm(id).stop();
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
    await warmUp(await this.agent(id), this.originOf(id).limits);
    // Every copy begins with this request, whose first run is the slowest.
    await this.refresh(id);
    const host = await this.host.required();
    await this.#templates
      .add(name, key, (folder) => this.vm(id).save(host, folder))
      .catch(logFailure('Saving a booted template'));
    await this.#makeUnique(id);
  }

  /** Starts a copy of a saved VM, whose agent has the session key `key`. */
  protected async restore(id: string, saved: string, key: string): Promise<void> {
    this.setAgentKey(id, key);
    await this.vm(id).restore(await this.#specOf(id), saved);
    await this.#makeUnique(id);
  }

  /** Every copy of a saved VM has the same session key, random state and time. This gives the VM its own. */
  async #makeUnique(id: string): Promise<void> {
    const key = newAgentKey();
    await this.refresh(id, key);
    this.setAgentKey(id, key);
  }

  /** Gives the guest fresh randomness and the right time, and optionally another session key. */
  protected async refresh(id: string, key?: string): Promise<void> {
    const agent = await this.agent(id);
    await agent.call({ type: 'restored', key, entropy: randomBytes(64).toString('hex'), timeMs: Date.now() });
  }

  async #boot(id: string): Promise<void> {
    const { machine, limits } = this.originOf(id);
    const variables = {
      ...this.#requireImage(machine.image).env,
      ...this.agentVariables(id, limits, { isVm: true }),
    };
    await this.vm(id).boot(
      await this.#specOf(id),
      bootSettings(limits, variables, this.workspaceMountsOf(id)),
    );
  }

  async #specOf(id: string): Promise<VmSpec> {
    const host = await this.host.required();
    const { machine, limits } = this.originOf(id);
    const { kernel, initramfs, root } = this.#requireImage(machine.image);
    const runtime = runtimeDiskOf(this.settings.folder, machine.runtime);
    return { host, machine, files: { kernel, initramfs, root, runtime }, cpu: limits.cpu.value };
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

  protected vm(id: string): Vm {
    return new Vm(this.folderOf(id));
  }

  protected originOf(id: string): Origin {
    const origin = readState<Origin>(this.#originFile(id));
    if (origin) return origin;
    throw sandboxLost(id);
  }

  #originFile(id: string): string {
    return join(this.folderOf(id), 'machine.json');
  }
}
