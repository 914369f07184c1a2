import { setTimeout as sleep } from 'node:timers/promises';

/** Calls `check` until it returns a truthy value: often at first, then ten times a second. */
export async function poll<T>(
  check: () => T | undefined | false | Promise<T | undefined | false>,
  signal?: AbortSignal,
): Promise<T> {
  const began = performance.now();
  for (;;) {
    const value = await check();
    if (value) return value;
    await sleep(Math.min(Math.max((performance.now() - began) / 20, 1), 100), undefined, { signal });
  }
}
