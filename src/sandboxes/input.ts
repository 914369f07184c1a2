import type { Content } from './content.js';

/** One write to the standard input of a running process. */
export interface Input {
  /** Makes the write idempotent: a second input with the same id is ignored. */
  id?: string;
  content?: Content;
  /** Closes standard input after the content. A terminal gets Ctrl-D instead, and stays open. */
  eof?: boolean;
}

/** How much of one input has been written. */
export type InputProgress = 'none' | 'part' | 'all';

/** The state of a process's standard input. */
export interface InputStats {
  /** The size of all inputs so far. */
  bytes: number;
  isClosed: boolean;
}
