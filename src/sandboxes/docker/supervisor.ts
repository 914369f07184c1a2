// Runs one action's container to its end, whether or not a worker is running. The engine keeps no exact copy of a
// container's output, so this process stays attached and saves the output.
// usage: node supervisor.js MARKER OPTIONS      in the process's folder; see process-folder.ts

import { once } from 'node:events';
import {
  closeSync,
  constants,
  createReadStream,
  fsyncSync,
  openSync,
  renameSync,
  statSync,
  watch as watchFolder,
  writeFileSync,
} from 'node:fs';
import { dirname } from 'node:path';
import { Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { EngineAddress } from '../../config/docker-engine.js';
import { hasErrno, messageOf } from '../../shared/errors.js';
import { WORKSPACE, WRITABLE_PATHS } from '../../shared/fields.js';
import { KiB, MiB } from '../../shared/limits.js';
import type { Usage } from '../../shared/record.js';
import { serializeState, syncToDisk } from '../../stores/private-file.js';
import { HOST_FLOOR_BYTES } from '../host-disk.js';
import { exitCodeIn } from '../launcher.js';
import type { ProcessEnd, StopReason } from '../process-state.js';
import { ProcessFolder } from '../supervised/process-folder.js';
import { ProcessInput } from '../supervised/process-input.js';
import { attach, connect, demultiplex, execute, tolerate } from './engine.js';
import { processesOf } from './tree.js';

const CHECK_EVERY_MS = 200;
const WRITE_AGAIN_MS = 1000;
const BACKGROUND_CHECK_EVERY_MS = 1000;
/** After this many failed checks in a row, the disk limit is not being enforced, so the action must end. */
const MISSES_TOLERATED = 10;

export interface SupervisorOptions {
  engine: EngineAddress;
  container: string;
  holder: string;
  timeoutMs?: number;
  lingers?: boolean;
  hasOpenInput?: boolean;
  isTerminal?: boolean;
  outputBytes: number;
  diskBytes: number;
}

const [marker, optionsJson] = process.argv.slice(2);
if (!marker || !optionsJson) throw new Error('usage: node supervisor.js MARKER OPTIONS');
const options: SupervisorOptions = JSON.parse(optionsJson);
const folder = new ProcessFolder(process.cwd(), marker);
const docker = connect(options.engine);
const container = docker.getContainer(options.container);
const usage: Omit<Usage, 'wallMs'> = { sampled: true };

async function stop(reason: StopReason): Promise<void> {
  folder.recordStop(reason);
  await container.kill().catch(tolerate(404, 409, 500));
}

/** Reserves a disk block for a state file, such as `exit`, so that the file can be written on a full disk. */
function reserve(name: string): void {
  try {
    writeFileSync(folder.file(`${name}.draft`), '\n', { mode: 0o600 });
  } catch (error) {
    if (!hasErrno(error, 'ENOSPC', 'EDQUOT')) throw error;
  }
}

/**
 * Atomically writes a state file, such as `exit`. If the disk is full despite the reserved block, this waits
 * for space, since only the supervisor has the data.
 */
async function record(name: string, state: object): Promise<void> {
  const draft = folder.file(`${name}.draft`);
  // Open without O_TRUNC, since truncating would free the reserved block.
  const flag = constants.O_WRONLY | constants.O_CREAT;
  for (;;) {
    try {
      const fd = openSync(draft, flag, 0o600);
      try {
        writeFileSync(fd, serializeState(state));
        fsyncSync(fd);
      } finally {
        closeSync(fd);
      }
      return renameSync(draft, folder.file(name));
    } catch (error) {
      if (!hasErrno(error, 'ENOSPC', 'EDQUOT')) throw error;
      await sleep(WRITE_AGAIN_MS);
    }
  }
}

let hasLostOutput = false;

function spool(): NodeJS.WritableStream {
  const open = (name: string): { fd: number; remainingBytes: number } => ({
    fd: openSync(folder.file(name), 'w', 0o600),
    remainingBytes: options.outputBytes,
  });
  const files = { stdout: open('stdout'), stderr: open('stderr') };
  const keep = (stream: 'stdout' | 'stderr', bytes: Buffer): void => {
    const file = files[stream];
    if (file.remainingBytes < 0 || hasLostOutput) return;
    try {
      // Unlike writeSync, writeFileSync continues after a partial write.
      writeFileSync(file.fd, bytes.subarray(0, file.remainingBytes));
    } catch (error) {
      if (!hasErrno(error, 'ENOSPC', 'EDQUOT')) throw error;
      hasLostOutput = true;
      void stop('host_disk_full');
    }
    file.remainingBytes -= bytes.length;
    // Not awaited: the engine ends a container only once its output has been read.
    if (file.remainingBytes < 0) void stop('output_limit');
  };
  if (!options.isTerminal) return demultiplex(keep);
  // A terminal's output has no frames.
  return new Writable({
    write(bytes, _, done) {
      keep('stdout', bytes);
      done();
    },
  });
}

/** Copies the file `input` to the container's stdin as the file grows. */
async function feed(stdin: NodeJS.WritableStream): Promise<void> {
  const file = folder.file('input');
  const input = new ProcessInput(folder);
  const changes = watchFolder(folder.path);
  for (let start = 0; ; ) {
    const isClosed = input.isClosed;
    const { size } = statSync(file);
    if (size > start) {
      for await (const chunk of createReadStream(file, { start, end: size - 1 }))
        if (!stdin.write(chunk)) await once(stdin, 'drain');
      start = size;
    } else if (isClosed) return void stdin.end();
    else await once(changes, 'change');
  }
}

let hasProgramExited = false;

/** Records the program's exit code if the program has exited while its children run on. */
async function recordProgramExit(): Promise<void> {
  if (!options.lingers || hasProgramExited) return;
  const { State } = await container.inspect();
  const init = (await processesOf(container)).find(({ pid }) => pid === State.Pid);
  const exitCode = init && exitCodeIn(init.command);
  if (exitCode === undefined) return;
  hasProgramExited = true;
  await record('returned', { exitCode });
}

async function isDiskFull(): Promise<boolean> {
  const { stdout } = await execute(docker.getContainer(options.holder), {
    Cmd: ['/bin/du', '-skc', ...WRITABLE_PATHS],
  });
  // du's exit code is ignored: it reports files that vanish while it runs, and still prints a total.
  const total = /(\d+)\s+total\s*$/.exec(await text(stdout))?.[1];
  if (total === undefined) throw new Error('The disk watchdog could not measure the workspace');
  usage.diskBytes = Number(total) * KiB;
  return usage.diskBytes >= options.diskBytes;
}

let allowedBytes = Number.POSITIVE_INFINITY;

/** Whether the sandbox has just grown by a megabyte on a disk that is nearly full. Call it after `isDiskFull`. */
async function isFillingHost(): Promise<boolean> {
  const { diskBytes = 0 } = usage;
  const hasGrown = diskBytes >= allowedBytes;
  if (hasGrown || diskBytes + MiB < allowedBytes) allowedBytes = diskBytes + MiB;
  if (!hasGrown) return false;
  // Measure inside the sandbox's holder container, since the volumes are on the engine's disk, which may not
  // be this machine's.
  const { stdout } = await execute(docker.getContainer(options.holder), {
    Cmd: ['/bin/stat', '-f', '-c', '%a %S', WORKSPACE],
  });
  const [blocks, blockBytes] = (await text(stdout)).split(' ');
  return Number(blocks) * Number(blockBytes) < HOST_FLOOR_BYTES;
}

async function sampleUsage(): Promise<void> {
  const { cpu_stats: cpu, memory_stats: memory } = await container.stats({ stream: false, 'one-shot': true });
  if (!memory?.usage) return;
  usage.cpuMs = Math.round(cpu.cpu_usage.total_usage / 1e6);
  usage.peakMemoryBytes = Math.max(usage.peakMemoryBytes ?? 0, memory.max_usage ?? memory.usage);
}

/** Enforces the disk limit and samples usage. Spends at most a third of the time on these checks. */
async function watch(): Promise<never> {
  for (let checkMs = 0, misses = 0; ; ) {
    // A background process may run for hours, so it is checked less often.
    const isBackground = hasProgramExited || options.timeoutMs === undefined;
    await sleep(Math.max(isBackground ? BACKGROUND_CHECK_EVERY_MS : CHECK_EVERY_MS, 2 * checkMs));
    const began = Date.now();
    // Usage is only for the record, so a missed sample does no harm.
    sampleUsage().catch(() => {});
    try {
      // A kill that the engine refused is sent again. An interrupted process is left to the worker, which kills it
      // after its grace.
      const asked = folder.stopReason();
      const reason = (asked === 'interrupted' ? undefined : asked) ?? ((await isDiskFull()) && 'disk_full');
      if (reason) await stop(reason);
      else if (await isFillingHost()) await stop('host_disk_full');
      await recordProgramExit();
      misses = 0;
    } catch (error) {
      if (++misses > MISSES_TOLERATED) throw error;
    }
    checkMs = Date.now() - began;
  }
}

async function supervise(): Promise<ProcessEnd> {
  let spooled: Promise<void>;
  try {
    const socket = await attach(container, { stdin: options.hasOpenInput === true });
    spooled = pipeline(socket, spool());
    if (folder.stopReason()) return { kind: 'not_started', reason: 'it was cancelled' };
    await container.start();
    // The program may exit without reading all of its input.
    if (options.hasOpenInput) feed(socket).catch(() => {});
  } catch (error) {
    // Report `not_started` only for an error response from the engine. After a connection error, the
    // container may be running.
    if (!(error as { statusCode?: number }).statusCode) throw error;
    return { kind: 'not_started', reason: messageOf(error) };
  }
  if (options.timeoutMs)
    setTimeout(() => {
      if (!hasProgramExited) void stop('timeout');
    }, options.timeoutMs);
  await Promise.race([Promise.all([container.wait(), spooled]), watch()]);
  const { State } = await container.inspect();
  if (await isDiskFull().catch(() => false)) folder.recordStop('disk_full');
  return {
    kind: 'exited',
    exitCode: State.ExitCode,
    stoppedFor: hasLostOutput ? 'host_disk_full' : State.OOMKilled ? 'out_of_memory' : undefined,
    usage: { wallMs: Math.max(0, Date.parse(State.FinishedAt) - Date.parse(State.StartedAt)), ...usage },
  };
}

if (folder.claim(process.pid)) {
  reserve('exit');
  if (options.lingers) reserve('returned');
  await syncToDisk(dirname(marker));
  try {
    await record('exit', await supervise());
  } catch (error) {
    // Kill the container: without its supervisor, the action would have no time or disk limit.
    await container.kill().catch(tolerate(404, 409));
    throw error;
  }
}
process.exit(0);
