import { readFileSync, writeFileSync } from 'node:fs';

export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

export function percentile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))];
}

/** How far a process's resident memory rises while `work` runs, by the kernel's own high-water mark. */
export async function memoryRiseMb(pid, work) {
  const readMb = (field) =>
    (Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) /
    1e6;
  // Sets the mark back to the present size.
  writeFileSync(`/proc/${pid}/clear_refs`, '5');
  const before = readMb('VmRSS');
  await work();
  return readMb('VmHWM') - before;
}
