import type { CancelMark, StopReason } from '../process-state.js';

const KILLED_EXIT_CODE = 137;

/**
 * Decides which stop reason to report. `requested` is the reason for a kill that Writ sent, such as
 * `timeout`. `stoppedFor` is a cause that was found afterwards, such as `out_of_memory`.
 */
export function whyStopped(
  { exitCode, stoppedFor }: { exitCode: number; stoppedFor?: StopReason },
  requested?: StopReason | CancelMark,
): StopReason | undefined {
  if (requested === 'interrupted') return 'cancelled';
  // Ignore a cancel or a timeout if the process did not die of SIGKILL: it had already ended by itself.
  if ((requested === 'cancelled' || requested === 'timeout') && exitCode !== KILLED_EXIT_CODE)
    return stoppedFor;
  return requested === 'cancelled' ? requested : (stoppedFor ?? requested);
}
