import { readFileSync, writeFileSync } from 'node:fs';

export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

export function percentile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];
}

export const median = (values) => percentile(values, 0.5);

/** The contenders take turns, so that a change in the machine's load falls on all. Each gives its own figure. */
export async function byTurns(contenders, { rounds, warmUps = 0 }) {
  const figures = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]));
  for (let round = -warmUps; round < rounds; round++) {
    for (const [name, contender] of Object.entries(contenders)) {
      const figure = await contender();
      if (round >= 0) figures[name].push(figure);
    }
  }
  return figures;
}

export async function must(stack, request) {
  const observation = await stack.execute(request);
  if (observation.status !== 'completed') throw new Error(JSON.stringify(observation));
  return observation;
}

/** From asking for the ticket to having the Observation. It returns once Writ has cleaned up, so as not to slow the next. */
export async function timeOf(stack, request) {
  const began = performance.now();
  const { operationId } = await must(stack, request);
  const tookMs = performance.now() - began;
  await stack.released(operationId);
  return tookMs;
}

/** One line of the results: a figure against another of the same run. The target has `atMost` or `atLeast`. */
export const ratio = (name, figure, against, unit, target = {}) => ({
  name,
  figure,
  against,
  unit,
  ...target,
});

/** The same for a figure that stands alone. */
export const amount = (name, figure, unit, target = {}) => ({ name, figure, unit, ...target });

export const statusMb = (pid, field) =>
  (Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) /
  1e6;

/** How far a process's resident memory rises while `work` runs, by the kernel's own high-water mark. */
export async function memoryRiseMb(pid, work) {
  // Sets the mark back to the present size.
  writeFileSync(`/proc/${pid}/clear_refs`, '5');
  const before = statusMb(pid, 'VmRSS');
  await work();
  return statusMb(pid, 'VmHWM') - before;
}
