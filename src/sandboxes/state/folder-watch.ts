import { type FSWatcher, watch } from 'node:fs';
import type { WhileQuiet } from '../output/output.js';

/** A supervisor that is killed, or a session with an agent that breaks, changes no file. */
const LONGEST_WAIT_MS = 5000;

/**
 * Returns a function that waits while no file in the folder changes, until `until` aborts. The watch closes at its
 * first event, so that a flood of output costs no events. The next call opens it again and returns at once, since
 * the caller must look for a change that came in between.
 */
export function watchFolder(folder: string, until: AbortSignal): WhileQuiet {
  let watcher: FSWatcher | undefined;
  let wake = (): void => {};
  const close = (): void => {
    watcher?.close();
    watcher = undefined;
    wake();
  };
  until.addEventListener('abort', close);
  return async () => {
    if (watcher)
      return new Promise<void>((resolve) => {
        // Align the timers of all watched folders, since one wake-up for all costs less CPU than one for each.
        const timer = setTimeout(resolve, LONGEST_WAIT_MS - (Date.now() % LONGEST_WAIT_MS));
        wake = () => resolve(clearTimeout(timer));
      });
    try {
      if (!until.aborted) watcher = watch(folder, { persistent: false }, close).on('error', close);
    } catch {
      // The folder is gone, or the kernel has no watch to spare. The caller then polls.
    }
  };
}
