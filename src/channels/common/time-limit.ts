/** A signal that aborts after `limitMs`, or as soon as any of `others` does. */
export function timeLimit(limitMs: number, ...others: AbortSignal[]): AbortSignal {
  const timeout = AbortSignal.timeout(limitMs);
  // Node 20 garbage-collects a timeout signal that only `any` refers to, so it never fires. A listener
  // prevents that.
  timeout.addEventListener('abort', () => {});
  return AbortSignal.any([...others, timeout]);
}
