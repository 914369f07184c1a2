import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../shared/errors.js';
import type { Manifest } from '../../shared/record.js';
import type { Diagnosis } from '../diagnosis.js';
import type { ProviderFeature, SandboxDriver } from '../driver.js';
import { memoryUnavailable, type SavedMemory } from '../memory.js';
import type { Mount, ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import { drain } from '../transfer.js';
import { mountScript } from './boot-settings.js';
import { diagnosisOf, failureIn } from './diagnose.js';
import { manifestOf } from './manifest.js';
import { requireCompatibleImage } from './memory/compatibility.js';
import { FREEZE, THAW, TRIM } from './memory/freezer.js';
import { adoptProcess, dropProcesses } from './memory/processes.js';
import { copyProcesses, packSandbox, unpackSandbox } from './memory/saved-sandbox.js';
import { layoutOf, runtimeDiskOf } from './runtime-disk.js';
import { VmDriver } from './vm-driver.js';

/** Root can disable the agent, so the host waits only briefly for it to kill a process or to sync the disk. */
const GRACE_MS = { kvm: 5000, tcg: 20_000 };

/** Sandboxes that are one virtual machine each, with the agent on a serial port. */
export class MicrovmDriver extends VmDriver implements SandboxDriver {
  readonly name = 'microvm';
  readonly features: ProviderFeature[] = ['images', 'sharedPids', 'root', 'memory'];
  readonly hasPrivateLoopbacks = true;
  /** The sandboxes whose VM stands still, because its memory is being saved. */
  readonly #saving = new Set<string>();

  async diagnose(): Promise<Diagnosis> {
    return diagnosisOf(await this.host.result(), this.settings);
  }

  override async setMounts(id: string, mounts: Mount[]): Promise<Manifest> {
    await this.#runAsRoot(id, mountScript(mounts));
    return super.setMounts(id, mounts);
  }

  async flush(id: string): Promise<void> {
    if (this.vm(id).isRunning) await this.#runAsRoot(id, 'sync');
  }

  async powerOff(id: string): Promise<void> {
    // The guest gets a moment to write its files to the disk. The next call boots that disk again.
    const synced = this.flush(id).catch(() => {});
    await Promise.race([synced, sleep(this.killWithinMs(id), undefined, { ref: false })]);
    await this.locks.take(id, () => this.vm(id).stop());
    this.disconnect(id);
  }

  async freeze(id: string): Promise<void> {
    this.requireManifest(id);
    writeFileSync(this.#frozenMarker(id), '');
    await this.#runAsRoot(id, FREEZE);
  }

  async thaw(id: string): Promise<void> {
    if (!existsSync(this.#frozenMarker(id))) return;
    if (this.vm(id).isRunning) {
      // The guest's clock stands still while the VM is being saved.
      await this.refresh(id);
      await this.#runAsRoot(id, THAW);
    }
    rmSync(this.#frozenMarker(id), { force: true });
  }

  async saveMemory(id: string): Promise<SavedMemory> {
    const host = await this.host.required();
    const { machine, limits } = this.originOf(id);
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
      // A process that is cancelled and forgotten during the save is still in the saved memory.
      const before = await this.processNames(id);
      // A new session would let the VM run, so the lock keeps one from beginning.
      await this.locks.take(id, () => {
        this.#saving.add(id);
        return this.vm(id)
          .save(host, saved)
          .finally(() => this.#saving.delete(id));
      });
      const names = [
        ...new Set([...before, ...(await copyProcesses(join(this.folderOf(id), 'processes'), saved))]),
      ];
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

  protected override createSandbox(
    id: string,
    spec: SandboxSpec,
    options: ProgressOptions,
  ): Promise<Manifest> {
    return spec.memory
      ? this.#createFromMemory(id, spec, spec.memory(), options)
      : super.createSandbox(id, spec, options);
  }

  protected override killWithinMs(id: string): number {
    // Around a save or a restore of its memory, the guest is busy with its whole disk.
    return existsSync(this.#frozenMarker(id)) ? super.killWithinMs(id) : GRACE_MS[this.settings.accel];
  }

  protected override isSuspended(id: string): boolean {
    return this.#saving.has(id);
  }

  /** A saved sandbox keeps its image and its agent, even if newer ones have been built since. */
  async #createFromMemory(
    id: string,
    spec: SandboxSpec,
    packed: AsyncIterable<Buffer>,
    options: ProgressOptions,
  ): Promise<Manifest> {
    const host = await this.host.required();
    const folder = this.#savedFolder(id);
    options.progress?.('Reading the memory image');
    const saved = await unpackSandbox(packed, folder, options.signal);
    const { machine, limits, kept, dropped } = saved;
    const reference = spec.imageRef ?? saved.reference ?? machine.image;
    const image = await requireCompatibleImage(saved, {
      ...this.settings,
      host,
      reference,
      budget: spec.budget,
    });
    writeFileSync(this.#frozenMarker(id), '');
    await this.startFirst(id, { machine, limits }, options, async () => {
      await this.restore(id, folder, saved.key);
      const agent = await this.agent(id);
      await dropProcesses(agent, dropped, this.answerWithinMs);
      for (const name of kept) await adoptProcess(agent, folder, name, this.processFolder(id, name));
    }).catch((error) => {
      options.signal?.throwIfAborted();
      const reason = failureIn(this.vm(id).consoleTail) ?? messageOf(error.cause ?? error);
      throw memoryUnavailable(`the VM did not start from its memory (${reason})`, error);
    });
    await rm(folder, { recursive: true, force: true });
    return this.recordMounts(id, manifestOf(machine, image, reference, limits), saved.mounts);
  }

  async #runAsRoot(id: string, script: string): Promise<void> {
    await drain(await this.tool(id, { script, overridePermissions: true }));
  }

  /** Exists while the sandbox's processes may be frozen. */
  #frozenMarker(id: string): string {
    return join(this.folderOf(id), 'frozen');
  }

  /** Holds a saved sandbox on its way to or from the artifact store. */
  #savedFolder(id: string): string {
    return join(this.folderOf(id), 'saved');
  }
}
