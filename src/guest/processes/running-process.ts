import { setTimeout as sleep } from 'node:timers/promises';
import type {
  AgentSettings,
  AgentStopReason,
  End,
  OutputName,
  ProgramExit,
  StartRequest,
  TerminalSize,
} from '../protocol/messages.js';
import type { AgentStream } from '../protocol/stream.js';
import { countOutOfMemoryKills } from '../system/cgroup.js';
import { hasLandlock } from '../system/landlock.js';
import { isRoot } from '../system/privileges.js';
import { lastPid, readProc, signalIfAlive } from '../system/proc.js';
import type { DiskLimit } from './disk.js';
import { type Launched, launch, restrictToGroup } from './launch.js';
import { Spool } from './spool.js';
import type { Tree, Trees } from './trees.js';

const KILLED_EXIT_CODE = 137;
/** Children that end this soon after the program do not count as left running. */
const SETTLE_MS = 50;
const LOOKS_FOR_CHILDREN = 3;
/** Keeps the reply within one frame. */
const MAX_COMMANDS = 100;
const MAX_COMMAND_CHARACTERS = 400;

const NO_LANDLOCK =
  'another action is running in this sandbox, and its node has no Landlock to keep the two apart. Stop that action, or use a node with Linux 5.19 or newer and Landlock on';

export interface ProcessContext {
  settings: AgentSettings;
  trees: Trees;
  disk: DiskLimit;
  /** Whether no other process of a workload is running. */
  isAlone(): boolean;
  /** Whether a process other than one of Writ's utilities is running. */
  isAnyProgramRunning(): boolean;
}

/** One process of a workload, from its start until the worker has forgotten it. */
export class RunningProcess {
  readonly output: Record<OutputName, Spool>;
  /** Resolves with null if the whole tree ended with the program. */
  readonly programExit: Promise<ProgramExit | null>;
  readonly ended: Promise<End>;
  hasEnded = false;
  /** Whether the process may run for hours, and so is checked less often. */
  isBackground: boolean;
  peakMemoryBytes?: number;

  #launched?: Launched;
  #inputBytes = 0;
  #stoppedFor?: AgentStopReason;
  #isKilled = false;
  #announceKill!: () => void;
  readonly #killed = new Promise<void>((resolve) => {
    this.#announceKill = resolve;
  });
  #announceProgramExit!: (exit: ProgramExit | null) => void;

  constructor(
    readonly request: StartRequest,
    script: Buffer,
    private readonly context: ProcessContext,
  ) {
    const spool = (): Spool => new Spool(context.settings, (reason) => this.kill(reason));
    this.output = { stdout: spool(), stderr: spool() };
    this.isBackground = request.timeoutMs === undefined;
    this.programExit = new Promise((resolve) => {
      this.#announceProgramExit = resolve;
    });
    this.ended = this.#run(script).finally(() => {
      this.hasEnded = true;
      this.#announceProgramExit(null);
      this.output.stdout.finish();
      this.output.stderr.finish();
    });
  }

  /** Undefined if the process did not start, or has ended. */
  get tree(): Tree | undefined {
    return this.hasEnded ? undefined : this.#launched?.tree;
  }

  /** Kills the whole tree. The first reason is the one reported. */
  kill(reason?: AgentStopReason): void {
    this.#stoppedFor ??= reason;
    this.#isKilled = true;
    this.#announceKill();
  }

  signal(signal: NodeJS.Signals): void {
    for (const pid of this.#pids()) signalIfAlive(pid, signal);
  }

  commands(): string[] {
    return this.#pids()
      .slice(0, MAX_COMMANDS)
      .map((pid) => readProc(pid, 'cmdline', 'utf8').replace(/\0+$/, '').replaceAll('\0', ' '))
      .filter(Boolean)
      .map((command) => command.slice(0, MAX_COMMAND_CHARACTERS));
  }

  resize(size: TerminalSize): void {
    this.#launched?.resize?.(size);
  }

  /** Answers with how much input has arrived, and passes the rest on to stdin. Only the stream's end closes stdin. */
  takeInput(stream: AgentStream): void {
    const input = this.#launched?.input;
    stream.answer(this.#inputBytes);
    const resume = (): unknown => stream.resume();
    stream.on('data', (chunk: Buffer) => {
      this.#inputBytes += chunk.length;
      if (input?.writable && !input.write(chunk, resume)) stream.pause();
    });
    stream.once('end', () => {
      input?.end();
      stream.end();
    });
  }

  #pids(): number[] {
    return this.tree ? this.context.trees.livePidsOf(this.tree) : [];
  }

  async #run(script: Buffer): Promise<End> {
    const { trees, settings, disk } = this.context;
    const [began, killsBefore] = [performance.now(), countOutOfMemoryKills()];
    const canBeTakenOver = !isRoot && !this.request.isUtility && !hasLandlock();
    if (canBeTakenOver && this.context.isAnyProgramRunning())
      return { kind: 'not_started', reason: NO_LANDLOCK };
    try {
      this.#launched = launch(trees, settings, this.request, script, (name, chunk) =>
        this.output[name].append(chunk),
      );
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException;
      return {
        kind: 'not_started',
        reason: code === 'EAGAIN' ? 'the sandbox is at its limit of processes' : message,
      };
    }
    const { tree, readers, close } = this.#launched;
    const { timeoutMs, lingers } = this.request;
    const timer = timeoutMs && setTimeout(() => this.kill('timeout'), timeoutMs);
    await Promise.race([tree.exited, this.#killed]);
    clearTimeout(timer);
    const hasLingered = Boolean(lingers) && !this.#isKilled && (await this.#linger(tree, readers));
    const wasKilled = this.#isKilled;
    await trees.end(tree);
    // The next process may get the same group.
    restrictToGroup(`${settings.inputs}/${this.request.folder}`, 0, 0o700);
    close();

    const wallMs = Math.round(performance.now() - began);
    const exitCode = hasLingered && wasKilled ? KILLED_EXIT_CODE : await tree.exited;
    // The kernel does not say which process it killed, so a process that shared the sandbox needs more evidence.
    const isOutOfMemory =
      countOutOfMemoryKills() > killsBefore &&
      (this.context.isAlone() || (exitCode === KILLED_EXIT_CODE && !wasKilled));
    // A time limit that came as the program exited by itself did not stop it.
    const stoppedFor =
      this.#stoppedFor === 'timeout' && exitCode !== KILLED_EXIT_CODE ? undefined : this.#stoppedFor;
    const diskProblem = await disk.check('ended');
    return {
      kind: 'exited',
      exitCode,
      stoppedFor: isOutOfMemory ? 'out_of_memory' : (stoppedFor ?? diskProblem),
      usage: {
        wallMs,
        cpuMs: Math.round(tree.cpuMs),
        peakMemoryBytes: this.peakMemoryBytes,
        diskBytes: disk.usedBytes,
      },
    };
  }

  /** If the program has left children running, reports its exit, waits for them or for a kill, and returns true. */
  async #linger(tree: Tree, readers: Launched['readers']): Promise<boolean> {
    if (!this.#hasChildren()) return false;
    await sleep(SETTLE_MS);
    if (this.#isKilled || !this.#hasChildren()) return false;
    // The agent reaps the last process of a tree, since that process has no other parent left.
    const gone = new Promise<void>((resolve) => {
      tree.onReaped = () => this.#hasChildren() || resolve();
    });
    for (const reader of readers) reader.drain();
    const { stdout, stderr } = this.output;
    this.isBackground = true;
    this.#announceProgramExit({
      exitCode: await tree.exited,
      output: { stdout: stdout.bytes, stderr: stderr.bytes },
    });
    await Promise.race([gone, this.#killed]);
    tree.onReaped = undefined;
    return true;
  }

  /** One look can miss a child that has just forked and exited, as a daemon does. */
  #hasChildren(): boolean {
    for (let look = 0; look < LOOKS_FOR_CHILDREN; look++) {
      const before = lastPid();
      if (this.#pids().length > 0) return true;
      if (lastPid() === before) break;
    }
    return false;
  }
}
