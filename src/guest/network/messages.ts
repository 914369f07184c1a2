import { RUNTIME_FOLDER } from '../protocol/messages.js';
import type { Endpoint } from './endpoint.js';

/** Where a provider may mount an empty folder of the worker's, read-only. Only root may enter its parent. */
export const SOCKET_FOLDER = `${RUNTIME_FOLDER}/private/worker`;
/** A longer DNS message is ignored. */
export const MAX_QUERY_BYTES = 4096;

/**
 * Listens on a loopback port. The reply comes once the port is bound, and the port stays bound until the stream ends.
 * `listener` is a number of the worker's choice, which each `NetworkEvent` repeats.
 */
export interface ListenRequest {
  type: 'listen';
  listener: number;
  port: number;
}

/** Like `ListenRequest`, for one action's proxy connections, direct connections and DNS queries. */
export interface JoinRequest {
  type: 'join';
  listener: number;
  proxyPort: number;
  endpoints: Endpoint[];
  /** Whose traffic this is. Without it, all traffic is. */
  processes?: {
    namePrefix: string;
    /** Whether the processes run under another agent, whose sandbox shares this one's network. */
    areElsewhere: boolean;
  };
}

/** What a worker asks of the agent's network. */
export type NetworkRequest =
  | ListenRequest
  | JoinRequest
  /** Replaces the endpoints of a `JoinRequest`. */
  | { type: 'setEndpoints'; listener: number; endpoints: Endpoint[] }
  /** Begins a second session, for the network alone, over the Unix socket at this path. The reply comes once it is connected. */
  | { type: 'connect'; path: string }
  /** The reply comes once the loopback port has accepted. The stream is that connection. */
  | { type: 'dial'; port: number }
  /** The reply is whether the client of a `connection` event is still connected, before any later frame is delivered. */
  | { type: 'isConnected'; connection: number }
  /** The reply is whether one of the processes has the socket with this inode open. */
  | { type: 'holds'; namePrefix: string; inode: number };

/** What the agent opens a stream for. The worker replies to each. */
export type NetworkEvent = { listener: number } & (
  | /** The stream is a client's connection. Without a destination, the client connected to the listener's own port. */
  { type: 'connection'; connection: number; destination?: Endpoint }
  /** The message and the reply are DNS messages in base64. A null reply means that there is no response. */
  | { type: 'query'; message: string }
  /** Bytes for this destination went nowhere, and their sender had already closed its socket. */
  | { type: 'dropped'; destination: Endpoint }
  /** Asks the worker to send a `holds` request to the agent of processes that are elsewhere. */
  | { type: 'holds'; inode: number }
);
