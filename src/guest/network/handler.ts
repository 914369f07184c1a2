import type { Duplex } from 'node:stream';
import type { Endpoint } from './endpoint.js';

/** Handles the connections and DNS queries of one action. `Processes` selects the action's processes. */
export interface TrafficHandler<Processes> {
  /** Whose traffic this is. Without a selector, all traffic of the sandbox's network is. */
  processes?: Processes;
  /** How long the sandbox's sockets stay open, refusing all traffic, if this is the last handler to leave. */
  lingerMs?: number;
  /** The port on which the handler is an HTTP proxy. It is the same for all handlers. */
  proxyPort: number;
  /** Where the action's tools connect when they ignore the proxy. */
  endpoints(): Endpoint[];
  acceptAsProxy(connection: Duplex): void;
  /** Receives a connection to an endpoint of this handler, or of another handler in the sandbox. */
  acceptDirect(connection: Duplex, destination: Endpoint): void;
  /**
   * Receives a connection to any other port of a name's address. The provider is not certain who opened such
   * a connection, so the handler may record it, but must not let it through.
   */
  refuseDirect(connection: Duplex, destination: Endpoint): void;
  /** Reports that bytes for one of the handler's endpoints were dropped, since their sender had closed its socket. */
  onDropped(destination: Endpoint): void;
  /** Returns the response to a DNS message, or undefined to ignore the message. */
  answerQuery(message: Buffer): Promise<Buffer | undefined>;
}
