import type { StopReason } from '../process-state.js';

const KILLED_EXIT_CODE = 137;

/** Chooses between the stop that was requested and the cause that the kernel or the supervisor saw. */
export function whyStopped(
  { exitCode, stoppedFor }: { exitCode: number; stoppedFor?: StopReason },
  requested?: StopReason,
): StopReason | undefined {
  // A cancel or the timer may have come just after the process ended by itself.
  if ((requested === 'cancelled' || requested === 'timeout') && exitCode !== KILLED_EXIT_CODE)
    return stoppedFor;
  return requested === 'cancelled' ? requested : (stoppedFor ?? requested);
}
