import type { Isolation } from '../request/environment.js';

/** Something about this machine that keeps a sandbox provider from working fully. */
export interface Problem {
  /** A blocker makes the provider unusable; a warning makes a limit weaker. */
  severity: 'blocker' | 'warning';
  message: string;
  /** The command, or the step, that fixes the problem. */
  remedy: string;
}

export const blocker = (message: string, remedy: string): Problem => ({
  severity: 'blocker',
  message,
  remedy,
});

/** What a provider can offer on this machine. */
export interface Diagnosis {
  /** Absent when there is a blocker. */
  isolation?: Isolation;
  /** What was found, for `writ doctor`. */
  details: string[];
  problems: Problem[];
}
