import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { chownSync, createWriteStream, mkdirSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { release } from 'node:os';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { budgetSchema } from '../../../shared/environment.js';
import { messageOf, WritError } from '../../../shared/errors.js';
import { KiB, MiB } from '../../../shared/limits.js';
import { poll } from '../../../shared/poll.js';
import type { Manifest } from '../../../shared/record.js';
import { signalProcess } from '../../../stores/process-identity.js';
import { Inspection } from '../inspection.js';
import { INPUTS, LAUNCHER, launchFiles } from '../launcher.js';
import type {
  Accept,
  Diagnosis,
  Listener,
  Problem,
  ProcessEnd,
  ProcessSpec,
  SandboxSpec,
  ToolRun,
  ToolSpec,
} from '../provider.js';
import { SupervisedProvider, type SupervisorCommand } from '../supervised-provider.js';
import { drain } from '../transfer.js';
import { childCgroup, createCgroup, joinFiles, removeCgroup } from './cgroups.js';
import { enterPod, runTool } from './enter.js';
import { HOLDER_INPUTS, Holder } from './holder.js';
import {
  type BubblewrapSettings,
  explainTrialFailure,
  type Host,
  inspectHost,
  weakerLimits,
} from './host.js';
import { filterOptions, type Limits, OWN_PROCESSES, pinning, planLimits, rlimits } from './limit-plan.js';
import { listenInPod } from './listen.js';
import { currentBootId, liveInit, readProcessEnd, readStaging, type Staging } from './process-report.js';
import { seccompFilter } from './seccomp.js';
import { UTILITIES } from './toolchains.js';

const SUPERVISE_SCRIPT = fileURLToPath(new URL('./supervise.sh', import.meta.url));
/** ext4 refuses a write while up to this much still shows as free. */
const FULL_DISK_BYTES = 2 * MiB;
/** Lets an ordinary user reach files of its own whose permissions a workload has taken away. */
const AS_OWNER = process.getuid?.() === 0 ? [] : ['unshare', '--user', '--map-root-user'];

/** Sandboxes made of Linux namespaces, over the host's own programs. */
export class BubblewrapProvider extends SupervisedProvider {
  readonly name = 'bubblewrap';
  readonly #host = new Inspection<Host>(async () => {
    const host = await inspectHost(this.settings);
    return 'severity' in host ? host : this.#tryOut(host);
  });

  constructor(private readonly settings: BubblewrapSettings) {
    super(settings.stateFolder);
  }

  async diagnose(): Promise<Diagnosis> {
    const host = await this.#host.result();
    if ('severity' in host) return { features: [], details: [], problems: [host] };
    const limits = Object.entries(planLimits(host, budgetSchema.parse({}), this.settings.maxOutputMb));
    const tools = Object.entries(host.toolchains.versions).map((tool) => tool.join(' '));
    return {
      isolation: 'namespaces',
      features: [],
      details: [
        `version ${host.version}`,
        `limits: ${limits.map(([name, { enforcedBy }]) => `${name} by ${enforcedBy}`).join(', ')}`,
        `tools inside: ${tools.join(', ')}`,
      ],
      problems: weakerLimits(host),
    };
  }

  async tool(id: string, spec: ToolSpec): Promise<ToolRun> {
    const host = await this.#host.required();
    return runTool(host, await this.#holderPid(host, id), spec);
  }

  async listen(id: string, port: number, accept: Accept): Promise<Listener> {
    const host = await this.#host.required();
    return listenInPod(host, await this.#holderPid(host, id), port, accept);
  }

  protected async build(id: string, { budget }: SandboxSpec): Promise<Manifest> {
    const host = await this.#host.required();
    const limits = planLimits(host, budget, this.settings.maxOutputMb);
    await this.#startHolder(host, id, limits);
    return {
      provider: this.name,
      providerVersion: host.version,
      isolation: 'namespaces',
      os: host.os,
      architecture: process.arch,
      kernel: release(),
      tools: host.toolchains.versions,
      mounts: host.view.mounts,
      network: 'none',
      limits,
    };
  }

  protected async stage(id: string, name: string, spec: ProcessSpec): Promise<SupervisorCommand> {
    const host = await this.#host.required();
    const { limits } = this.manifestOf(id);
    const folder = this.processFolder(id, name);
    const holderPid = await this.#holderPid(host, id);
    await writeInputs(join(this.folderOf(id), 'inputs', name), spec, host.owner);

    const watchesMemory = limits.memoryMb.enforcedBy === 'watchdog';
    const watchesDisk = limits.diskMb.enforcedBy === 'watchdog';
    if (!watchesMemory && !host.cgroups) {
      throw new WritError('provision_failed', 'This host has lost the use of cgroups. Run `writ doctor`.');
    }
    const cgroup = watchesMemory
      ? undefined
      : host.cgroups && childCgroup(host.cgroups, `writ-${id}-${name}`);
    const staging: Staging = { bootId: currentBootId(), cgroup };
    writeFileSync(folder.file('staging.json'), JSON.stringify(staging), { mode: 0o600 });
    writeFileSync(folder.file('seccomp'), seccompFilter(filterOptions(limits)), { mode: 0o600 });
    if (cgroup) {
      const { cpu, memoryMb, pids } = limits;
      createCgroup(cgroup, { cpu: cpu.value, memoryMb: memoryMb.value, pids: pids.value + OWN_PROCESSES });
    }

    return {
      argv: [
        ...['/bin/sh', SUPERVISE_SCRIPT, folder.marker, ...pinning(limits, host.cores)],
        ...[
          ...enterPod(host, holderPid),
          '--ro-bind',
          `${HOLDER_INPUTS}/${name}`,
          INPUTS,
          '--json-status-fd',
          '3',
        ],
        ...[...rlimits(limits), '/bin/sh', LAUNCHER],
      ],
      env: {
        PATH: UTILITIES,
        TIMEOUT_S: String(spec.timeoutMs / 1000),
        OUTPUT_BYTES: String(limits.outputMb.value * MiB),
        CGROUPS: cgroup ? joinFiles(cgroup).join('\n') : '',
        MEMORY_KB: watchesMemory ? String(limits.memoryMb.value * KiB) : '',
        DISK_KB: watchesDisk ? String(limits.diskMb.value * KiB) : '',
        DATA: join(this.folderOf(id), 'data'),
        AS_OWNER: AS_OWNER.join(' '),
      },
    };
  }

  protected async killTree(id: string, name: string): Promise<boolean> {
    const init = liveInit(this.processFolder(id, name));
    return !(init && signalProcess(init, 'SIGKILL'));
  }

  protected async readEnd(id: string, name: string): Promise<ProcessEnd> {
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

  protected async demolish(id: string): Promise<void> {
    const folder = this.folderOf(id);
    for (const name of this.processNames(id)) {
      const cgroup = readStaging(this.processFolder(id, name))?.cgroup;
      if (cgroup) await poll(() => removeCgroup(cgroup));
    }
    await new Holder(folder).stop();
    // Node cannot remove a tree that is deeper than a path may be long, or that is locked.
    await rm(folder, { recursive: true, force: true }).catch(() => {
      const [program = '', ...args] = [...AS_OWNER, 'rm', '-rf', folder];
      return promisify(execFile)(program, args);
    });
  }

  /** The data outlives its holder, so a sandbox comes back after a reboot. */
  async #holderPid(host: Host, id: string): Promise<number> {
    const { limits } = this.manifestOf(id);
    return new Holder(this.folderOf(id)).pid() ?? this.#startHolder(host, id, limits);
  }

  #startHolder(host: Host, id: string, { diskMb }: Limits): Promise<number> {
    return new Holder(this.folderOf(id)).start(
      host,
      diskMb.enforcedBy === 'filesystem' ? diskMb.value : undefined,
    );
  }

  async #tryOut(host: Host): Promise<Host | Problem> {
    const id = `trial-${randomUUID()}`;
    try {
      const pid = await new Holder(this.folderOf(id)).start(host, host.canMountImages ? 8 : undefined);
      await drain(runTool(host, pid, { script: 'true' }));
      return host;
    } catch (error) {
      if (host.canMountImages) return this.#tryOut({ ...host, canMountImages: false });
      return explainTrialFailure(messageOf(error));
    } finally {
      await this.demolish(id);
    }
  }
}

async function writeInputs(folder: string, spec: ProcessSpec, owner: number | undefined): Promise<void> {
  const handOver = (path: string): void => {
    if (owner !== undefined) chownSync(path, owner, owner);
  };
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  for (const path of [dirname(folder), folder]) handOver(path);
  for (const [name, content] of Object.entries(launchFiles(spec, UTILITIES))) {
    await pipeline(await content.open(), createWriteStream(join(folder, name), { mode: 0o600 }));
    handOver(join(folder, name));
  }
}
