import { constants } from 'node:os';
import type { Failure } from '../../shared/errors.js';

/** The error for a command's exit code, or undefined for 0. */
export function exitFailure(exitCode = 0): Failure | undefined {
  if (exitCode === 0) return undefined;
  const signal = Object.entries(constants.signals).find(([, number]) => number + 128 === exitCode)?.[0];
  const hint = signal ? `, as a shell reports ${signal}` : '';
  return {
    code: 'exit_nonzero',
    message: `The command exited ${exitCode}${hint}. Read its output for the cause.`,
  };
}
