import type { Duplex } from 'node:stream';

export type { NetworkHandler, ProcessSelector } from '../guest/network/handler.js';

/** Receives a connection that a process of a sandbox has opened. */
export type Accept = (connection: Duplex) => void;

export interface Listener {
  close(): Promise<void>;
  /** Whether the listener has stopped by itself. Absent for one that cannot. */
  hasFailed?(): boolean;
}

/** Files of a `ProcessSetup` that a provider may also show in place of the system's and Java's trust stores. */
export const TRUST_FILES = { pem: 'ca.pem', java: 'cacerts' };

/** A handler's place in a sandbox's network. */
export interface NetworkListener extends Listener {
  /** Starts to listen on any endpoints that the handler has gained. */
  refresh(): Promise<void>;
}
