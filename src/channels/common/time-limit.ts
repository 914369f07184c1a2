/** Aborts after `limitMs`, or sooner with any of the others. */
export function timeLimit(limitMs: number, ...others: AbortSignal[]): AbortSignal {
  const timeout = AbortSignal.timeout(limitMs);
  // Node 20 garbage-collects a timeout that only `any` refers to, and it never fires. A listener keeps it.
  timeout.addEventListener('abort', () => {});
  return AbortSignal.any([...others, timeout]);
}
