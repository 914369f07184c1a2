import { existsSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { background } from '../test/support/environments.js';
import { change, shell } from '../test/support/stack.js';
import { amount, must, timeOf } from './measure.js';

const BACKGROUND_PROCESSES = 100;
/** Long enough for V8 and Go to give unused memory back. */
const SETTLE_MS = 60_000;
const SAMPLE_MS = 30_000;

const readProc = (pid, file) =>
  existsSync(`/proc/${pid}`) ? readFileSync(`/proc/${pid}/${file}`, 'utf8') : '';

const withDescendants = (pid) => [
  pid,
  ...(readProc(pid, `task/${pid}/children`).match(/\d+/g) ?? []).map(Number).flatMap(withDescendants),
];

const processesOf = (stack) => [...new Set(Object.values(stack.status.pids).flatMap(withDescendants))];

const memoryMb = (stack, field) =>
  processesOf(stack).reduce(
    (sum, pid) =>
      sum +
      0.001024 *
        Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(readProc(pid, 'smaps_rollup'))?.[1] ?? 0),
    0,
  );

/** The CPU time of the stack's processes, and of the children that they have waited for. */
function cpuMs(stack) {
  const ticks = processesOf(stack).flatMap((pid) =>
    readProc(pid, 'stat').split(') ').at(-1).split(' ').slice(11, 15),
  );
  return 10 * ticks.reduce((sum, count) => sum + Number(count), 0);
}

async function percentOfCore(stack) {
  const before = cpuMs(stack);
  await sleep(SAMPLE_MS);
  return (100 * (cpuMs(stack) - before)) / SAMPLE_MS;
}

export async function idle({ startStack }) {
  const stack = await startStack();
  for (let count = 0; count < 10; count++) await timeOf(stack, shell('true'));
  await sleep(SETTLE_MS);
  const memory = [
    amount("An idle stack's resident memory", memoryMb(stack, 'Rss'), 'MB', { atMost: 350 }),
    amount('The same, with shared pages counted once', memoryMb(stack, 'Pss'), 'MB'),
  ];
  const alone = await percentOfCore(stack);
  const kinds = {
    'background actions': background('sleep 600'),
    'processes left by commands': shell('sleep 600 &'),
  };
  const rows = [];
  for (const [kind, request] of Object.entries(kinds)) {
    await must(stack, change('quiet', 'create'));
    for (let count = 0; count < BACKGROUND_PROCESSES; count++)
      await must(stack, { ...request, environment: { id: 'quiet' } });
    await sleep(SAMPLE_MS);
    const added = (await percentOfCore(stack)) - alone;
    rows.push(amount(`${BACKGROUND_PROCESSES} quiet ${kind}`, added, '% of a core', { atMost: 3 }));
    await must(stack, change('quiet', 'destroy'));
  }
  return [...memory, ...rows];
}
