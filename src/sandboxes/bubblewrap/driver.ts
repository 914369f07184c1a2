import { randomUUID } from 'node:crypto';
import { existsSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { release } from 'node:os';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { fileURLToPath } from 'node:url';
import type { TerminalSize } from '../../channels/command-fields.js';
import type { SignalName } from '../../channels/process/action.js';
import { budgetSchema } from '../../request/environment.js';
import { messageOf } from '../../shared/errors.js';
import { KiB, MiB } from '../../shared/limits.js';
import { poll } from '../../shared/poll.js';
import type { Manifest } from '../../shared/record.js';
import { signalProcess } from '../../stores/process-identity.js';
import { joinArgv } from '../argv.js';
import { createCgroup, joinFiles, removeCgroup } from '../cgroups.js';
import type { Accept, Listener, NetworkHandler, NetworkListener, ProcessSelector } from '../connections.js';
import { blocker, type Diagnosis, type Problem } from '../diagnosis.js';
import type { ProviderFeature, SandboxDriver } from '../driver.js';
import { writesLost } from '../errors.js';
import { HOST_FLOOR_BYTES } from '../host-disk.js';
import { UTILITIES } from '../host-paths.js';
import { Inspection } from '../inspection.js';
import { INPUTS, isOwnCommand, LAUNCHER, launchFiles } from '../launcher.js';
import { limitsWithin, type ProcessSpec } from '../process-spec.js';
import type { ProcessEnd } from '../process-state.js';
import type { SandboxSpec } from '../sandbox-spec.js';
import { SupervisedDriver, type SupervisorCommand } from '../supervised/driver.js';
import type { ToolRun, ToolSpec } from '../tool-run.js';
import { drain } from '../transfer.js';
import { Bases } from './bases.js';
import { budgetView } from './budget-view.js';
import { CorePicker } from './core-picker.js';
import { DiskImage, FreeSpaceWatch } from './disk-image.js';
import { enterSandbox, runTool } from './enter.js';
import { AS_OWNER, HOLDER_INPUTS, Holder, type HolderOptions, LOWEST_PORT_SETTING } from './holder.js';
import {
  type BubblewrapSettings,
  explainTrialFailure,
  type Host,
  inspectHost,
  weakerLimits,
} from './host.js';
import { writeInputs } from './inputs.js';
import { cgroupFor, filterOptions, type Limits, OWN_PROCESSES, planLimits, rlimits } from './limit-plan.js';
import { findRedirector } from './network/redirect.js';
import { SandboxNetworks } from './network/sandbox-network.js';
import { trustStoreMounts } from './network/trust-stores.js';
import { currentBootId, readProcessEnd, readStaging, type Staging } from './process-report.js';
import { assertTerminals } from './programs.js';
import { SANDBOX_ROOT } from './root-view.js';
import { seccompFilter } from './seccomp.js';
import { planSharedTree } from './shared-tree.js';
import { dialInSandbox, listenInSandbox } from './sockets.js';
import { announceEof, announceMore, killTree, processesOf, programExitCode, resizeTerminal } from './tree.js';
import { WarmSandbox } from './warm-sandbox.js';

const SUPERVISE_SCRIPT = fileURLToPath(new URL('./supervise.sh', import.meta.url));
/** ext4 refuses a write while up to this much still shows as free. */
const FULL_DISK_BYTES = 2 * MiB;
/**
 * The shell arguments that run the launcher in a terminal, which script(1) creates. The shell stays as PID 1,
 * because script(1) does not reap orphans.
 */
const IN_TERMINAL = ['-c', `SHELL=/bin/sh script -qefc 'exec /bin/sh ${LAUNCHER}' /dev/null; exit $?`];

const holderOptionsOf = ({ diskMb }: Limits): HolderOptions => ({
  diskMb: diskMb.enforcedBy === 'filesystem' ? diskMb.value : undefined,
});

/**
 * Creates sandboxes from Linux namespaces. A sandbox has no container image: it sees the host's programs,
 * read-only.
 */
export class BubblewrapDriver extends SupervisedDriver implements SandboxDriver {
  readonly name = 'bubblewrap';
  readonly features: ProviderFeature[] = [];
  readonly #host = new Inspection<Host>(async () => {
    const host = await inspectHost(this.settings);
    return 'severity' in host ? host : this.#verifyWithTrialSandbox(host);
  });

  readonly #bases: Bases;
  readonly #warm: WarmSandbox;
  /** Keyed by sandbox id: the disk image's usage at its last flush. */
  readonly #flushed = new Map<string, { usage?: string; writtenBytes?: number }>();
  readonly #cores = new CorePicker();
  #networks?: SandboxNetworks;
  #freeSpace?: FreeSpaceWatch;

  constructor(private readonly settings: BubblewrapSettings) {
    super(settings.stateFolder);
    this.#bases = new Bases(join(settings.stateFolder, 'bases'));
    this.#warm = new WarmSandbox(join(settings.stateFolder, 'warm'));
  }

  forgetBases(kept: string[]): Promise<void> {
    return this.#bases.removeAllBut(kept);
  }

  async diagnose(): Promise<Diagnosis> {
    const host = await this.#host.result();
    if ('severity' in host) return { details: [], problems: [host] };
    const limits = Object.entries(planLimits(host, budgetSchema.parse({}), this.settings.maxOutputMb));
    const tools = Object.entries(host.toolchains.versions).map((tool) => tool.join(' '));
    return {
      isolation: 'namespaces',
      details: [
        `version ${host.version}`,
        `limits: ${limits.map(([name, { enforcedBy }]) => `${name} by ${enforcedBy}`).join(', ')}`,
        `ports of allowed hosts: ${findRedirector(this.settings.redirect) ? 'redirected' : 'reserved in a sandbox (install nftables to free them)'}`,
        `tools inside: ${tools.join(', ')}`,
      ],
      problems: weakerLimits(host),
    };
  }

  async tool(id: string, spec: ToolSpec): Promise<ToolRun> {
    const host = await this.#host.required();
    if (spec.acceptsDamage) return runTool(host, await this.#holderPid(host, id), spec);
    this.#assertIntact(id);
    const run = runTool(host, await this.#holderPid(host, id), spec);
    // Check again when the script ends: a file whose write was lost reads as zeros, with no error.
    const finished = run.finished.finally(() => this.#assertIntact(id));
    // Avoid an unhandled rejection: the caller reads stdout first, and may fail before it awaits `finished`.
    finished.catch(() => {});
    return { ...run, finished };
  }

  /**
   * Does nothing if the files take the same space as at the last flush, so an action that only reads is not
   * slowed.
   */
  flush(id: string): Promise<void> {
    return this.locks.take(`flush ${id}`, async () => {
      const image = this.#imageOf(id);
      if (!image) return;
      this.#freeSpace ??= new FreeSpaceWatch(this.settings.stateFolder);
      const [usage, last] = [image.usage(), this.#flushed.get(id)];
      if (usage === last?.usage) return;
      await image.flush(this.#freeSpace, last?.writtenBytes);
      this.#flushed.set(id, { usage, writtenBytes: image.writtenBytes() });
    });
  }

  async hasLostWrites(id: string): Promise<boolean> {
    return this.#imageOf(id)?.hasLostWrites() ?? false;
  }

  #assertIntact(id: string): void {
    if (this.#imageOf(id)?.hasLostWrites()) throw writesLost(id);
  }

  /**
   * The sandbox's disk image, if it has one. Otherwise its files are directly on the host, where a full disk
   * fails a write at once, so no write is silently lost.
   */
  #imageOf(id: string): DiskImage | undefined {
    const folder = this.folderOf(id);
    return existsSync(join(folder, 'disk.img')) ? new DiskImage(folder) : undefined;
  }

  async listen(id: string, port: number, accept: Accept): Promise<Listener> {
    const host = await this.#host.required();
    return listenInSandbox(host, await this.#holderPid(host, id), port, accept);
  }

  async joinNetwork(id: string, handler: NetworkHandler): Promise<NetworkListener> {
    const host = await this.#host.required();
    this.#networks ??= new SandboxNetworks(findRedirector(this.settings.redirect), (processes) =>
      this.#pidsOf(processes),
    );
    return this.#networks.join(host, id, await this.#holderPid(host, id), handler);
  }

  async #pidsOf({ sandboxId, namePrefix }: ProcessSelector): Promise<number[]> {
    return (await this.processNames(sandboxId))
      .filter((name) => name.startsWith(namePrefix))
      .flatMap((name) => processesOf(this.processFolder(sandboxId, name)).map(({ pid }) => pid));
  }

  async dial(id: string, port: number): Promise<Duplex> {
    const host = await this.#host.required();
    return dialInSandbox(host, await this.#holderPid(host, id), port);
  }

  protected async createSandbox(
    id: string,
    { budget, base, copyOf, networkOf, sharesPids }: SandboxSpec,
  ): Promise<Manifest> {
    const host = await this.#host.required();
    const limits = planLimits(host, budget, this.settings.maxOutputMb);
    const holder = new Holder(this.folderOf(id));
    const options = {
      ...holderOptionsOf(limits),
      networkPid: networkOf ? await this.#holderPid(host, networkOf) : undefined,
    };
    if (sharesPids) holder.enablePidSharing();
    if (base) symlinkSync(await this.#bases.folderOf(host, base), holder.baseLink);
    const source = copyOf && { ...copyOf, pid: await this.#holderPid(host, copyOf.id) };
    const startWithOverlay = async (): Promise<boolean> => {
      const lender =
        source && holder.borrowFolders(new Holder(this.folderOf(source.id)), source.pid, source.folders);
      await holder.start(host, { ...options, lender });
      return true;
    };
    // Not every kernel or filesystem supports overlays. Without one, the caller copies the files in.
    const overlay =
      (base || source) &&
      (await startWithOverlay().catch(() => rmSync(holder.baseLink, { recursive: true })));
    const isPlain = !(base || copyOf || networkOf || sharesPids);
    const isWarm = isPlain && this.#warm.take(host, options.diskMb, this.folderOf(id));
    if (!overlay && !isWarm) await holder.start(host, options);
    return {
      provider: this.name,
      providerVersion: host.version,
      isolation: 'namespaces',
      os: host.os,
      architecture: process.arch,
      kernel: release(),
      tools: host.toolchains.versions,
      overlay: overlay || undefined,
      mounts: host.view.mounts,
      network: 'none',
      limits,
    };
  }

  protected async stage(id: string, name: string, spec: ProcessSpec): Promise<SupervisorCommand> {
    const host = await this.#host.required();
    if (spec.terminal) assertTerminals();
    const limits = limitsWithin(this.requireManifest(id), spec.budget);
    const folder = this.processFolder(id, name);
    this.#assertIntact(id);
    const holderPid = await this.#holderPid(host, id);

    const watchesMemory = limits.memoryMb.enforcedBy === 'watchdog';
    const watchesDisk = limits.diskMb.enforcedBy === 'watchdog';
    const cgroup = cgroupFor(host, limits, `writ-${id}-${name}`);
    const namespace = spec.sharesPids && new Holder(this.folderOf(id)).sharedNamespace(host, holderPid);
    const shared = namespace ? planSharedTree(namespace, cgroup) : undefined;
    const staging: Staging = { bootId: currentBootId(), cgroup, tree: shared?.tree };
    writeFileSync(folder.file('staging.json'), JSON.stringify(staging), { mode: 0o600 });
    writeFileSync(folder.file('seccomp'), seccompFilter(filterOptions(limits)), { mode: 0o600 });
    if (cgroup) {
      const { cpu, memoryMb, pids } = limits;
      createCgroup(cgroup, { cpu: cpu.value, memoryMb: memoryMb.value, pids: pids.value + OWN_PROCESSES });
    }
    const hasEnded = (): boolean => !folder.exists() || folder.hasExit();
    const cores = this.#cores.pick(host.cores, Math.ceil(limits.cpu.value), hasEnded);
    const inputs = `${HOLDER_INPUTS}/${name}`;
    // A holder that an earlier release started has no mount point for the view.
    const showsBudget =
      !('utility' in spec.program) && existsSync(`/proc/${holderPid}/root${SANDBOX_ROOT}/sys`);
    const view = showsBudget ? budgetView(limits, cores, inputs) : undefined;
    // In a shared namespace the supervisor waits for the program's children, since the launcher cannot tell them apart.
    const files = launchFiles({ ...spec, lingers: spec.lingers && !shared }, UTILITIES);
    await writeInputs(join(this.folderOf(id), 'inputs', name), { ...files, ...view?.files }, host.owner);

    return {
      argv: joinArgv(
        ['/bin/sh', SUPERVISE_SCRIPT, folder.marker],
        // Pin even under a cgroup's quota: most runtimes count their cores by their affinity.
        cores.length < host.cores.length ? ['taskset', '--cpu-list', cores.join(',')] : [],
        shared?.prefix ?? [],
        enterSandbox(host, holderPid, { sharesPids: shared !== undefined }),
        ['--ro-bind', inputs, INPUTS, '--json-status-fd', '3'],
        view?.options ?? [],
        trustStoreMounts(host, holderPid, inputs, spec.setup),
        this.workspaceMountsOf(id).flatMap(({ path, writable }) => [
          writable ? '--bind' : '--ro-bind',
          SANDBOX_ROOT + path,
          path,
        ]),
        rlimits(limits),
        ['/bin/sh', ...(spec.terminal ? IN_TERMINAL : [LAUNCHER])],
      ),
      env: {
        PATH: UTILITIES,
        TIMEOUT_S: spec.timeoutMs ? String(spec.timeoutMs / 1000) : '',
        SYNC_OPTION: host.syncOption,
        OUTPUT_BYTES: String(limits.outputMb.value * MiB),
        CGROUPS: cgroup ? joinFiles(cgroup).join('\n') : '',
        MEMORY_KB: watchesMemory ? String(limits.memoryMb.value * KiB) : '',
        DISK_KB: watchesDisk ? String(limits.diskMb.value * KiB) : '',
        FLOOR_KB: String(HOST_FLOOR_BYTES / KiB),
        DATA: join(this.folderOf(id), 'data'),
        AS_OWNER: AS_OWNER.join(' '),
        LINGERS: spec.lingers ? '1' : '',
        ...shared?.tree,
      },
    };
  }

  killTree(id: string, name: string): Promise<boolean> {
    return killTree(this.processFolder(id, name));
  }

  protected async readExit(id: string, name: string): Promise<ProcessEnd> {
    const end = readProcessEnd(this.processFolder(id, name));
    if (end.kind !== 'exited' || end.usage.diskBytes !== undefined) return end;
    const disk = new Holder(this.folderOf(id)).disk();
    const full = disk && (disk.freeBytes < FULL_DISK_BYTES || disk.freeInodes === 0);
    return {
      ...end,
      stoppedFor: end.stoppedFor ?? (full ? 'disk_full' : undefined),
      usage: { ...end.usage, diskBytes: disk?.usedBytes },
    };
  }

  async programExitCode(id: string, name: string): Promise<number | undefined> {
    return programExitCode(this.processFolder(id, name));
  }

  async listCommands(id: string, name: string): Promise<string[]> {
    return processesOf(this.processFolder(id, name)).map(({ command }) => command);
  }

  async signal(id: string, name: string, signal: SignalName): Promise<void> {
    for (const { pid, command } of processesOf(this.processFolder(id, name)))
      if (!isOwnCommand(command)) signalProcess(pid, signal);
  }

  resize(id: string, name: string, size: TerminalSize): Promise<void> {
    return resizeTerminal(this.processFolder(id, name), size);
  }

  protected async announceInput(id: string, name: string, isClosed: boolean): Promise<void> {
    const folder = this.processFolder(id, name);
    announceMore(folder);
    if (isClosed) await announceEof(folder);
  }

  protected async cleanUpAfter(id: string, name: string): Promise<void> {
    const cgroup = readStaging(this.processFolder(id, name))?.cgroup;
    if (cgroup) await poll(() => removeCgroup(cgroup));
    await rm(join(this.folderOf(id), 'inputs', name), { recursive: true, force: true });
  }

  protected async removeSandbox(id: string): Promise<void> {
    for (const name of await this.processNames(id)) await this.cleanUpAfter(id, name);
    await new Holder(this.folderOf(id)).remove();
    this.#flushed.delete(id);
    // Refill now, and not on `take`, so that the refill does not compete with the action.
    await this.#warm.refillAfter(this.folderOf(id));
  }

  /** Restarts the holder if it is gone, as after a reboot. The lock keeps two holders from mounting the same data. */
  #holderPid(host: Host, id: string): Promise<number> {
    return this.locks.take(id, async () => {
      const { limits } = this.requireManifest(id);
      const holder = new Holder(this.folderOf(id));
      return holder.pid() ?? holder.start(host, holderOptionsOf(limits));
    });
  }

  async #verifyWithTrialSandbox(host: Host): Promise<Host | Problem> {
    const id = `trial-${randomUUID()}`;
    try {
      const pid = await new Holder(this.folderOf(id)).start(host, {
        diskMb: host.canMountImages ? 8 : undefined,
      });
      await drain(runTool(host, pid, { script: 'true' }));
      if (this.#imageOf(id)?.countsLostWrites() === false)
        throw new Error('This kernel does not count lost writes, so an image would not be safe');
      this.#assertIntact(id);
      return host;
    } catch (error) {
      // Report a full disk as a blocker. Retrying without a disk image, as below, would leave Writ with a
      // weaker disk limit even after space is freed.
      if (/ENOSPC|No space left/.test(messageOf(error)))
        return blocker("the host's disk is full", 'Free some space');
      if (host.canOpenLowPorts && messageOf(error).includes(LOWEST_PORT_SETTING))
        return this.#verifyWithTrialSandbox({ ...host, canOpenLowPorts: false });
      if (host.canMountImages) return this.#verifyWithTrialSandbox({ ...host, canMountImages: false });
      return explainTrialFailure(messageOf(error));
    } finally {
      await this.removeSandbox(id);
    }
  }
}
