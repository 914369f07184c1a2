import { once } from 'node:events';
import { chownSync, createWriteStream, existsSync, mkdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { fileURLToPath } from 'node:url';
import { poll } from '../../shared/poll.js';
import { oneLine } from '../../shared/text.js';
import { readIfExists, readState, syncToDisk, writeState } from '../../stores/private-file.js';
import { isRunning, signalProcess } from '../../stores/process-identity.js';
import { joinArgv } from '../argv.js';
import { reportedPid } from '../bubblewrap/holder.js';
import { type Cgroup, childCgroup, createCgroup, joinFiles, removeCgroup } from '../cgroups.js';
import { UTILITIES } from '../host-paths.js';
import { launchDetached } from '../supervised/spawner.js';
import { whileListening } from '../unix-socket.js';
import { copyDisks, formatDisk, formatScratch } from './disks.js';
import { openFifoPair } from './fifo.js';
import type { VmHost } from './inspect-host.js';
import { FIFOS, inJail, JAIL_PATHS, jailCommand, SOCKETS } from './jail.js';
import { type BootFiles, DISKS, type Machine, memoryFileIn } from './machine.js';
import { runProgram } from './programs.js';

const RUN_SCRIPT = fileURLToPath(new URL('./run.sh', import.meta.url));
/** The hypervisor's threads: one for each virtual CPU, and a pool for disk requests. */
const SPARE_TASKS = 128;
/** How long the hypervisor may take over each request. `status` is short, because a kill waits for its answer. */
const CONTROL_TIMEOUT_MS = { status: 1000, resume: 60_000, save: 600_000 };
const MEMORY_SOCKET = `${SOCKETS}/memory`;

export interface VmSpec {
  host: VmHost;
  machine: Machine;
  files: BootFiles;
  /** The share of the host's CPUs. */
  cpu: number;
}

/** One sandbox's VM. All its state is in its folder, so it outlives the worker. The caller makes one call at a time. */
export class Vm {
  constructor(private readonly folder: string) {}

  get isRunning(): boolean {
    return this.#scriptPid() !== undefined || this.#jailPid() !== undefined;
  }

  get hasDisk(): boolean {
    return existsSync(this.#file('disk'));
  }

  /** The end of what the guest and the hypervisor printed, once the VM has stopped. It is untrusted text. */
  get consoleTail(): string {
    return readIfExists(this.#file('console')) ?? '';
  }

  /** Starts the kernel. The disk keeps its files from earlier boots. `settings` is the first line on the agent's port. */
  async boot(spec: VmSpec, settings: string): Promise<void> {
    await this.stop();
    const { diskMb, scratchMb } = spec.machine;
    await Promise.all([
      this.hasDisk || formatDisk(this.folder, diskMb),
      formatScratch(this.folder, scratchMb),
    ]);
    await this.#launch(spec);
    const port = this.openAgentPort();
    await new Promise((resolve) =>
      port.once('error', resolve).once('end', resolve).write(`${settings}\n`, resolve),
    );
    port.destroy();
  }

  /** Starts a copy of the VM that `save` wrote to the folder `saved`. */
  async restore(spec: VmSpec, saved: string): Promise<void> {
    await this.stop();
    await copyDisks(saved, this.folder);
    await this.#launch(spec, memoryFileIn(saved));
  }

  /** Writes the VM's memory and disks, as they are at one moment, into the folder `saved`. The VM then runs on. */
  async save({ hypervisor, owner }: VmHost, saved: string): Promise<void> {
    const failed = new AbortController();
    const { signal } = failed;
    try {
      await whileListening(this.folder, MEMORY_SOCKET, (server) => {
        if (owner !== undefined) chownSync(this.#file(MEMORY_SOCKET), owner, owner);
        return Promise.all([
          once(server, 'connection', { signal }).then(([socket]) =>
            pipeline(socket, createWriteStream(memoryFileIn(saved), { mode: 0o600 }), { signal }),
          ),
          this.#control('save', (control) => hypervisor.saveMemory(control, inJail(MEMORY_SOCKET))),
        ]);
      });
      await copyDisks(this.folder, saved);
    } finally {
      failed.abort();
      await this.resume({ hypervisor });
    }
    await Promise.all([memoryFileIn(saved), ...DISKS.map((name) => join(saved, name))].map(syncToDisk));
  }

  /** Lets the VM run, if a worker died while saving it, or the host's disk was full. */
  resume({ hypervisor }: Pick<VmHost, 'hypervisor'>): Promise<void> {
    return this.#control('resume', (control) => hypervisor.resume(control));
  }

  isWaitingForDisk({ hypervisor }: VmHost): Promise<boolean> {
    return this.#control('status', (control) => hypervisor.isWaitingForDisk(control));
  }

  /** The stream ends when the VM stops. */
  openAgentPort(): Duplex {
    return this.#open('agent');
  }

  /** Kills the hypervisor, and resolves once it is gone. */
  async stop(): Promise<void> {
    await poll(() => {
      const pid = this.#jailPid();
      if (pid) signalProcess(pid, 'SIGKILL');
      return !this.isRunning;
    });
    const cgroup = readState<{ cgroup?: Cgroup }>(this.#file('cgroup.json'))?.cgroup;
    if (cgroup) await poll(() => removeCgroup(cgroup));
  }

  async #launch({ host, machine, files, cpu }: VmSpec, savedMemory?: string): Promise<void> {
    const { hypervisor, owner } = host;
    // New FIFOs hold nothing that was meant for the last boot.
    for (const name of [...FIFOS, 'console']) rmSync(this.#file(name), { force: true });
    await runProgram(['mkfifo', '-m', '600', ...FIFOS], this.folder);
    mkdirSync(this.#file(SOCKETS), { recursive: true, mode: 0o700 });
    if (owner !== undefined)
      for (const name of [...FIFOS, ...DISKS, SOCKETS]) chownSync(this.#file(name), owner, owner);

    const cgroup = host.cgroups && childCgroup(host.cgroups, this.#tag);
    if (cgroup) {
      writeState(this.#file('cgroup.json'), { cgroup });
      const memoryMb = machine.memoryMb + hypervisor.overheadMb(machine);
      createCgroup(cgroup, { cpu, memoryMb, pids: machine.cpus + SPARE_TASKS });
    }
    const [bwrap, ...jail] = jailCommand(host, machine, files);
    const errorText = await launchDetached({
      argv: joinArgv(
        ['sh', RUN_SCRIPT, bwrap, '--setenv', 'WRIT_VM', this.#tag, ...jail],
        hypervisor.command(machine, JAIL_PATHS, { isRestore: savedMemory !== undefined }),
      ),
      cwd: this.folder,
      env: {
        PATH: UTILITIES,
        CGROUP_FILES: cgroup ? joinFiles(cgroup).join('\n') : '',
        SAVED_MEMORY: savedMemory ?? '/dev/null',
      },
      descriptors: ['pipe', 'pipe', { file: this.#file('jail.status'), flags: 'w' }],
    });
    if (errorText) throw new Error(oneLine(errorText, 600));
  }

  async #control<T>(
    purpose: keyof typeof CONTROL_TIMEOUT_MS,
    work: (control: Duplex) => Promise<T>,
  ): Promise<T> {
    const control = this.#open('control');
    const giveUp = (): Duplex => control.destroy(new Error('The hypervisor does not answer'));
    const timer = setTimeout(giveUp, CONTROL_TIMEOUT_MS[purpose]);
    try {
      return await work(control);
    } finally {
      clearTimeout(timer);
      control.destroy();
    }
  }

  #open(name: 'agent' | 'control'): Duplex {
    const stream = openFifoPair(this.#file(name));
    // A FIFO reports its end only to a reader that was there before the last writer left.
    if (!this.isRunning) stream.push(null);
    return stream;
  }

  #scriptPid(): number | undefined {
    return this.#ifOwn(Number(readIfExists(this.#file('pid'))));
  }

  /**
   * The pid of bubblewrap's own process, which is PID 1 of the jail. Killing that process ends the hypervisor, and a
   * compromised hypervisor cannot hide it by changing its command line.
   */
  #jailPid(): number | undefined {
    return this.#ifOwn(reportedPid(readIfExists(this.#file('jail.status'))));
  }

  #ifOwn(pid: number | undefined): number | undefined {
    return pid && isRunning(pid, `\0${this.#tag}\0`) ? pid : undefined;
  }

  /** Names the VM's cgroup, and tells its processes from others that have reused their pids. */
  get #tag(): string {
    return `writ-vm-${basename(this.folder)}`;
  }

  #file(name: string): string {
    return join(this.folder, name);
  }
}
