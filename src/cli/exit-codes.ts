import type { Status } from '../shared/observation.js';

export const exitCodes = {
  invalidInput: 2,
  timeout: 124,
  couldNotRun: 125,
  interrupted: 130,
  killed: 137,
  brokenPipe: 141,
};

export const statusExitCodes: Record<Status, number> = {
  running: 0,
  verified: 0,
  completed: 0,
  failed: 1,
  rejected: 3,
  cancelled: 4,
  unknown: 5,
};
