/** Rejects if `work` has not settled in time. The work is not cancelled. */
export function withDeadline<T>(work: Promise<T>, withinMs: number): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`No answer came within ${withinMs / 1000} s`)), withinMs);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
