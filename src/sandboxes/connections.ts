import type { Duplex } from 'node:stream';

/** Receives a connection that a process of a sandbox has opened. */
export type Accept = (connection: Duplex) => void;

export interface Listener {
  close(): Promise<void>;
}
