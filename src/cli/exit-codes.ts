import type { Status } from '../shared/observation.js';

/**
 * Exit codes for failures other than an operation's status. 124 and 125 mean the same as in `timeout`. The
 * last three follow the shell's rule of 128 plus the signal: SIGINT, SIGKILL and SIGPIPE.
 */
export const exitCodes = {
  invalidInput: 2,
  timeout: 124,
  couldNotRun: 125,
  interrupted: 130,
  killed: 137,
  brokenPipe: 141,
};

/** The exit code for each status of an operation. */
export const statusExitCodes: Record<Status, number> = {
  // Not a failure: the user chose not to wait, as with `writ submit --no-wait`.
  running: 0,
  verified: 0,
  completed: 0,
  failed: 1,
  rejected: 3,
  cancelled: 4,
  unknown: 5,
};
