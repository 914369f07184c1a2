import { chmodSync, chownSync, closeSync, existsSync, openSync } from 'node:fs';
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
import type { Tree, Trees } from './trees.js';

const RLIMIT_FSIZE = 1;
const RLIMIT_CORE = 4;
/** A readable copy of BusyBox. The shell in `UTILITIES` cannot write to its own files in /proc. */
const WORKLOAD_SHELL = `${RUNTIME_FOLDER}/sh`;
/** The image's variables, as the start script saved them. */
const IMAGE_EXPORTS = `${process.env.IMAGE_EXPORTS ?? ''}\n`;
/** When memory runs out, the kernel must choose a workload and not the agent. */
const DIE_FIRST = 'echo 1000 2>/dev/null >/proc/self/oom_score_adj\n';

/** A process that has begun, with the agent's ends of its standard streams. */
export interface Launched {
  tree: Tree;
  readers: OutputReader[];
  input?: Writable;
  resize?(size: TerminalSize): void;
}

/** Starts a process's launcher. The launcher reads its script from a pipe, and so waits until its tree is marked. */
export function launch(
  trees: Trees,
  { uid, diskBytes, inputs }: AgentSettings,
  { terminal, hasOpenInput, isUtility, limits, folder }: StartRequest,
  script: Buffer,
  onOutput: (stream: OutputName, chunk: Buffer) => void,
): Launched {
  // A workload must own its pipes, to open them again as /dev/stdout.
  const { gate, tty, stdout, stderr, stdin } = asUser(uid, () => ({
    gate: makePipe(),
    tty: terminal && makeTerminal(terminal),
    stdout: terminal ? undefined : makePipe(),
    stderr: terminal ? undefined : makePipe(),
    stdin: terminal || !hasOpenInput ? undefined : makePipe(),
  }));
  const childFds = tty
    ? []
    : [stdout?.write, stderr?.write, stdin?.read ?? openSync('/dev/null', 'r')].map(Number);
  const readers = Object.entries({ stdout: tty?.fd ?? stdout?.read, stderr: stderr?.read }).flatMap(
    ([name, fd]) => (fd === undefined ? [] : { name: name as OutputName, fd }),
  );
  let tree: Tree;
  try {
    // A utility cannot be traced, so it needs no group of its own.
    const gid = isUtility ? undefined : trees.freeGroup(uid);
    if (tty) keepToGroup(tty.path, gid ?? uid, 0o660);
    keepToGroup(`${inputs}/${folder}`, gid ?? uid, 0o750);
    tree = trees.start({
      path: isUtility ? `${UTILITIES}/sh` : WORKLOAD_SHELL,
      // The last argument shows in a process list that this shell is Writ's launcher.
      argv: ['sh', '-s', `${inputs}/launch`],
      env: [],
      stdio: [gate.read, ...(tty ? [tty.path, tty.path, tty.path] : childFds)],
      uid,
      gid,
      // Without root there is one group, so Landlock keeps actions from each other's processes, inputs and trust stores.
      closed: !isRoot && hasLandlock() ? [inputs, '/etc'] : undefined,
      rlimits: { [RLIMIT_CORE]: 0, [RLIMIT_FSIZE]: diskBytes },
      adjust: (pid) => limits.cores && pinToCores(pid, limits.cores),
    });
  } catch (error) {
    for (const fd of [gate.write, stdin?.write, ...readers.map((reader) => reader.fd)])
      if (fd !== undefined) closeSync(fd);
    throw error;
  } finally {
    for (const fd of [gate.read, ...childFds]) closeSync(fd);
  }
  pipeWriter(gate.write).end(
    Buffer.concat([Buffer.from(IMAGE_EXPORTS + (isUtility ? '' : DIE_FIRST)), script]),
  );

  const opened = readers.map(
    ({ name, fd }) => new OutputReader(fd, tty !== undefined, (chunk) => onOutput(name, chunk)),
  );
  if (!tty) return { tree, readers: opened, input: stdin && pipeWriter(stdin.write) };
  const isOpen = (): boolean => opened.every((reader) => reader.isOpen);
  return {
    tree,
    readers: opened,
    input: terminalWriter(tty.fd, isOpen),
    resize: (size) => isOpen() && resizeTerminal(tty.fd, size),
  };
}

/** Closes a process's terminal or folder of inputs to the processes of other groups. */
export function keepToGroup(path: string, gid: number, mode: number): void {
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
