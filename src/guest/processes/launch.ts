import { chmodSync, chownSync, closeSync, constants, existsSync, openSync } from 'node:fs';
import type { Writable } from 'node:stream';
import {
  type AgentSettings,
  type OutputName,
  RUNTIME_FOLDER,
  type StartRequest,
  type TerminalSize,
  UTILITIES,
} from '../protocol/messages.js';
import {
  makePipe,
  makeTerminal,
  OutputReader,
  pipeWriter,
  resizeTerminal,
  terminalWriter,
} from '../system/descriptors.js';
import { hasLandlock } from '../system/landlock.js';
import { libc } from '../system/libc.js';
import { asUser, isRoot } from '../system/privileges.js';
import { confinementTo } from './input-files.js';
import type { Tree, Trees } from './trees.js';

const RLIMIT_FSIZE = 1;
const RLIMIT_CORE = 4;
/** A readable copy of BusyBox. The shell in `UTILITIES` cannot write to its own files in /proc. */
const WORKLOAD_SHELL = `${RUNTIME_FOLDER}/sh`;
/** The image's variables, as the start script saved them. */
const IMAGE_EXPORTS = `${process.env.IMAGE_EXPORTS ?? ''}\n`;
/** When memory runs out, the kernel must choose a workload and not the agent. */
const RAISE_OOM_SCORE = 'echo 1000 2>/dev/null >/proc/self/oom_score_adj\n';

/** The agent's ends of a process's standard streams. */
interface Streams {
  readers: OutputReader[];
  input?: Writable;
  resize?(size: TerminalSize): void;
  /** Reads the last output, and closes the streams. */
  close(): void;
}

export interface Launched extends Streams {
  tree: Tree;
}

type OnOutput = (stream: OutputName, chunk: Buffer) => void;

/** Both ends of the standard streams of a process that has yet to start. */
interface Stdio extends Streams {
  /** The process's stdout, stderr and stdin, in the order in which its launcher takes them. */
  childEnds: (number | string)[];
}

function openPipes(uid: number, hasOpenInput: boolean, onOutput: OnOutput): Stdio {
  // A workload must own its pipes, to open them again as /dev/stdout.
  const [stdout, stderr, stdin] = asUser(
    uid,
    () => [makePipe(), makePipe(), hasOpenInput ? makePipe() : undefined] as const,
  );
  const readers = [
    new OutputReader(stdout.read, false, (chunk) => onOutput('stdout', chunk)),
    new OutputReader(stderr.read, false, (chunk) => onOutput('stderr', chunk)),
  ];
  const input = stdin && pipeWriter(stdin.write);
  return {
    childEnds: [stdout.write, stderr.write, stdin?.read ?? openSync('/dev/null', 'r')],
    readers,
    input,
    close() {
      for (const reader of readers) reader.close();
      input?.destroy();
    },
  };
}

function openTerminal(uid: number, gid: number, size: TerminalSize, onOutput: OnOutput): Stdio {
  const { fd, path } = asUser(uid, () => makeTerminal(size));
  restrictToGroup(path, gid, 0o660);
  // The agent keeps the program's end open too. Otherwise a program that closes its descriptors would get SIGHUP.
  const keptOpen = openSync(path, constants.O_RDONLY | constants.O_NOCTTY);
  const reader = new OutputReader(fd, true, (chunk) => onOutput('stdout', chunk));
  const input = terminalWriter(fd, () => reader.isOpen);
  return {
    childEnds: [path, path, path],
    readers: [reader],
    input,
    resize: (next) => reader.isOpen && resizeTerminal(fd, next),
    close() {
      reader.close();
      input.destroy();
      closeSync(keptOpen);
    },
  };
}

/** Starts a process's launcher. The launcher reads its script from a pipe, and so waits until its tree is marked. */
export function launch(
  trees: Trees,
  { uid, diskBytes, inputs, isVm }: AgentSettings,
  { terminal, hasOpenInput, isUtility, limits, folder }: StartRequest,
  script: Buffer,
  onOutput: OnOutput,
): Launched {
  // A utility cannot be traced, so it needs no group of its own.
  const gid = isUtility ? undefined : trees.freeGroup(uid);
  const { childEnds, ...streams } = terminal
    ? openTerminal(uid, gid ?? uid, terminal, onOutput)
    : openPipes(uid, hasOpenInput, onOutput);
  const gate = asUser(uid, makePipe);
  const stdio = [gate.read, ...childEnds];
  try {
    restrictToGroup(`${inputs}/${folder}`, gid ?? uid, 0o750);
    const tree = trees.start({
      path: isUtility ? `${UTILITIES}/sh` : WORKLOAD_SHELL,
      // The last argument shows in a process list that this shell is Writ's launcher.
      argv: ['sh', '-s', `${inputs}/launch`],
      env: [],
      stdio,
      uid,
      gid,
      // Without root there is one group, so Landlock keeps actions from each other's processes, inputs and trust stores.
      confinement: !isRoot && hasLandlock() ? confinementTo(inputs, folder) : undefined,
      // A VM's disk is its own limit. A signal before that disk is full would hide the cause.
      rlimits: isVm ? { [RLIMIT_CORE]: 0 } : { [RLIMIT_CORE]: 0, [RLIMIT_FSIZE]: diskBytes },
      adjust: (pid) => limits.cores && pinToCores(pid, limits.cores),
    });
    pipeWriter(gate.write).end(
      Buffer.concat([Buffer.from(IMAGE_EXPORTS + (isUtility ? '' : RAISE_OOM_SCORE)), script]),
    );
    return { tree, ...streams };
  } catch (error) {
    closeSync(gate.write);
    streams.close();
    throw error;
  } finally {
    for (const end of stdio) if (typeof end === 'number') closeSync(end);
  }
}

/** Closes a process's terminal or folder of inputs to the processes of other groups. */
export function restrictToGroup(path: string, gid: number, mode: number): void {
  if (!isRoot || !existsSync(path)) return;
  chownSync(path, 0, gid);
  chmodSync(path, mode);
}

/** Keeps a process to `count` of the cores that the agent may use. */
function pinToCores(pid: number, count: number): void {
  const mask = new Uint8Array(128);
  libc.getAffinity(0, mask.length, mask);
  const allowed = [...Array(8 * mask.length).keys()].filter(
    (core) => Number(mask[core >> 3]) & (1 << (core % 8)),
  );
  mask.fill(0);
  for (let index = 0; index < count; index++) {
    const core = Number(allowed[(pid + index) % allowed.length]);
    mask[core >> 3] = Number(mask[core >> 3]) | (1 << (core % 8));
  }
  libc.setAffinity(pid, mask.length, mask);
}
