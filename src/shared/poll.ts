import { setTimeout as sleep } from 'node:timers/promises';

/** Looks until there is something to see: often at first, then ten times a second. */
export async function poll<T>(
  look: () => T | undefined | false | Promise<T | undefined | false>,
  signal?: AbortSignal,
): Promise<T> {
  const began = performance.now();
  for (;;) {
    const seen = await look();
    if (seen) return seen;
    await sleep(Math.min(Math.max((performance.now() - began) / 20, 1), 100), undefined, { signal });
  }
}
