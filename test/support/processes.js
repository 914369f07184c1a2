import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdtempSync, openSync, readdirSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import which from 'which';
import { readIfExists } from '../../dist/stores/private-file.js';
import { isRunning } from '../../dist/stores/process-identity.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const isRoot = process.getuid() === 0;

export const temporaryFolder = (name) => mkdtempSync(join(tmpdir(), `writ-${name}-`));

/** On PATH, or where `npm run setup` has put its package. */
export function findServer(name, program) {
  const path = [process.env.PATH, '/usr/sbin', join(ROOT, '.tools', name, 'bin')].join(delimiter);
  const found = which.sync(program, { path, nothrow: true });
  return found && realpathSync(found);
}

export const serverObstacle = (name, program) =>
  findServer(name, program) ? undefined : `needs ${name}: put \`${program}\` or \`micromamba\` on PATH`;

/** Polls until `look` returns something truthy. A long wait polls less often, to leave the CPU to other tests. */
export async function eventually(what, look, timeoutMs = 60_000) {
  const began = Date.now();
  for (;;) {
    const seen = await look();
    if (seen) return seen;
    const waitedMs = Date.now() - began;
    if (waitedMs > timeoutMs) throw new Error(`Gave up waiting for ${what}`);
    await sleep(Math.min(Math.max(waitedMs / 50, 20), 100));
  }
}

/** Runs a program to its end. `started` gets the child, for tests that watch or signal it. */
export async function run([program, ...args], { input, started, ...options } = {}) {
  const child = spawn(program, args, { timeout: 240_000, ...options });
  child.stdin.on('error', () => {}).end(input);
  started?.(child);
  const [bytes, errorBytes, [code]] = await Promise.all([
    buffer(child.stdout),
    buffer(child.stderr),
    once(child, 'close'),
  ]);
  return { code, bytes, stdout: bytes.toString(), stderr: errorBytes.toString() };
}

export async function mustRun(command, options) {
  const result = await run(command, options);
  if (result.code !== 0) throw new Error(`${command.join(' ')} exited ${result.code}: ${result.stderr}`);
  return result.stdout;
}

/** A server that is stopped by its id. */
export function startServer([program, ...args], logFile, options) {
  const log = openSync(logFile, 'a');
  const child = spawn(program, args, { stdio: ['ignore', log, log], ...options });
  const closed = once(child, 'close');
  return {
    pid: child.pid,
    async stop(signal = 'SIGTERM') {
      child.kill(signal);
      await closed;
    },
  };
}

/** A number of seconds to sleep that no other process uses, by which a test finds its own. */
export const uniqueSeconds = (whole = 120) => `${whole}.${randomInt(1e8, 1e9)}`;

/** When the process started, in clock ticks: the 20th field after the process's name in /proc/PID/stat. */
const startOf = (pid) => Number(readIfExists(`/proc/${pid}/stat`)?.split(') ').at(-1).split(' ')[19]);

/** The process and its ancestors, nearest first. */
function lineageOf(pid) {
  const parent = Number(readIfExists(`/proc/${pid}/status`)?.match(/^PPid:\s+(\d+)/m)?.[1]);
  return [pid, ...(parent > 0 ? lineageOf(parent) : [])];
}

/**
 * The host's own view: which processes have this in their command line. The oldest comes first, and a parent comes before
 * a child of the same age. Sorting by pid would not give that order, because pids wrap around.
 */
export function processesWith(text) {
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && isRunning(name, text))
    .map((name) => ({ pid: Number(name), start: startOf(name), depth: lineageOf(name).length }))
    .sort((one, other) => one.start - other.start || one.depth - other.depth)
    .map(({ pid }) => pid);
}

/** Whether the process, or one of its ancestors, has this in its command line. */
export const descendsFrom = (pid, text) => lineageOf(pid).some((one) => isRunning(one, text));

/** The current LTS, which `npm run setup -- --for-tests` installs beside the Node that runs the tests. */
export const LTS_BIN = join(ROOT, '.tools/nodejs/bin');
export const ltsObstacle = () =>
  existsSync(LTS_BIN) ? undefined : 'needs a second Node: put `micromamba` on PATH';
