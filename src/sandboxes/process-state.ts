import type { AgentStopReason } from '../guest/protocol/messages.js';
import type { Usage } from '../shared/record.js';

/**
 * A process name goes from `unused` to `fenced`, or from `unused` through `running` to `ended`, and never
 * back. `fenced` means that no process has started under the name and none ever can, as when a cancel arrives
 * first.
 */
export type ProcessState = 'unused' | 'fenced' | 'running' | 'ended';

export type StopReason = 'cancelled' | AgentStopReason;

/**
 * How a cancel stops a process. `cancelled` is a kill, so another exit code shows that the process had already
 * ended. `interrupted` is a signal that the process may catch, and then exit with any code.
 */
export type CancelMark = 'cancelled' | 'interrupted';

/** How a process ended. No process of its tree is left, unless `mayStillRun` is set. */
export type ProcessEnd =
  | { kind: 'exited'; exitCode: number; stoppedFor?: StopReason; usage: Usage }
  | { kind: 'not_started'; reason: string }
  /** The process's supervisor or sandbox died, so what it did and how it ended are not known. `cause` is a sentence. */
  | { kind: 'lost'; cause?: string; mayStillRun?: boolean };
