import type { Duplex } from 'node:stream';
import type { TrafficHandler } from '../guest/network/handler.js';

/** Receives a connection that a process of a sandbox has opened. */
export type Accept = (connection: Duplex) => void;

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
