import type { Duplex } from 'node:stream';
import type { TrafficHandler } from '../guest/network/handler.js';

/** A connection that a process of a sandbox has opened. */
export interface ClientConnection extends Duplex {
  /**
   * Whether the process still has its end open when the bytes that are written next reach it. A write alone cannot
   * tell: it succeeds while the process's close is on its way.
   */
  isClientConnected?(signal: AbortSignal): Promise<boolean>;
}

export type Accept = (connection: ClientConnection) => void;

export interface Listener {
  close(): Promise<void>;
}

/** The processes of a sandbox whose names have this prefix, and their descendants. */
export interface ProcessSelector {
  sandboxId: string;
  namePrefix: string;
}

export type NetworkHandler = TrafficHandler<ProcessSelector>;

/** A handler's registration in a sandbox's network. */
export interface NetworkListener extends Listener {
  /** Starts to listen on any endpoints that the handler has gained. */
  refresh(): Promise<void>;
}
