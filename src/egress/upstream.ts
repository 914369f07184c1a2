import {
  Agent,
  type ClientRequest,
  type IncomingMessage,
  type OutgoingHttpHeaders,
  request,
} from 'node:http';
import type { Socket } from 'node:net';
import { type Duplex, finished, pipeline, type Readable, type Transform, type Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { createBrotliDecompress, createGunzip, createInflate } from 'node:zlib';
import { isReadMethod } from '../request/network-access.js';
import { hasErrno } from '../shared/errors.js';
import { ownValue } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { upTo } from '../shared/streams.js';
import { formatBytes } from '../shared/text.js';
import type { DeclaredHost, Dialer, Hop } from './dialer.js';

/**
 * How long an idle connection is kept. This is shorter than most servers' idle timeout, so that a server
 * seldom closes a connection that is about to be reused.
 */
const IDLE_MS = 4000;
/** How long a body waits for `100 Continue`, which some servers never send. */
const CONTINUE_WITHIN_MS = 1000;
const MAX_ENCODINGS = 3;
/** Some S3 servers repeat an upload's `aws-chunked` on every download, although the object is plain. */
const NOT_ENCODED = ['', 'identity', 'chunked', 'aws-chunked'];

export interface Outgoing {
  url: URL;
  /** Set if writ.yaml names the host, which may then have a private address. */
  declared?: DeclaredHost;
  method: string;
  headers: OutgoingHttpHeaders;
  /** Called at most once, to write the body and end it. */
  body?(sink: Writable): void;
  /**
   * If set, the request gets a new connection, and this runs when the connection is ready and nothing has been
   * sent. An error before this call therefore proves that the request was never sent.
   */
  beforeSend?(socket: Socket): Promise<void>;
  /** Opens the connection in place of the dialler, for a server inside a sandbox. */
  via?(): Promise<Duplex>;
  signal?: AbortSignal;
  /** How long the server may send nothing, before or during its response. The default is no limit. */
  silentForMs?: number;
}

/** Sends HTTP requests over the dialler's connections, which are kept for reuse. Redirects are not followed. */
export class Upstream {
  readonly #agents = new Map<string, Agent>();

  constructor(private readonly dialer: Dialer) {}

  async send(outgoing: Outgoing): Promise<IncomingMessage> {
    const { url, declared, method, body, beforeSend, via, signal, silentForMs } = outgoing;
    const hop: Hop = via ? { addresses: [], port: 0 } : await this.dialer.locate(url, declared);
    // Company proxies often allow CONNECT only to port 443, so plain HTTP is sent to the proxy as an ordinary
    // request.
    const isRelayed = hop.proxy && url.protocol === 'http:';
    const connect = (until?: AbortSignal): Promise<Socket> =>
      isRelayed ? this.dialer.dial(hop, until) : this.dialer.open(url, hop, declared, until);
    const headers = {
      host: url.host,
      ...outgoing.headers,
      ...(isRelayed && (await this.dialer.deps.proxyHeaders())),
    };
    const own = via ? ((await via()) as Socket) : beforeSend && (await connect(signal));
    if (own)
      await beforeSend?.(own).catch((error) => {
        own.destroy();
        throw error;
      });

    const key = JSON.stringify([url.origin, hop.addresses.toSorted(), hop.port, declared?.ca]);
    const connectForReuse =
      url.protocol === 'http:' && !hop.proxy ? () => this.dialer.dialForBulk(hop) : connect;
    const transport = own ? { createConnection: () => own } : { agent: this.#agentFor(key, connectForReuse) };
    const path = (isRelayed ? url.origin : '') + url.pathname + url.search;
    const sending = request({
      ...transport,
      method,
      path,
      headers,
      signal,
      maxHeaderSize: limits.headerBytes,
    });
    if (silentForMs)
      sending.setTimeout(silentForMs, () => sending.destroy(new Error('The server stopped sending')));
    if (body) {
      sending.flushHeaders();
      if (outgoing.headers.expect) whenContinued(sending, body);
      else body(sending);
    } else sending.end();
    return new Promise((resolve, reject) => {
      let isAnswered = false;
      sending.once('response', (answer) => {
        isAnswered = true;
        resolve(answer);
      });
      sending.once('close', () => reject(new Error('The server closed the connection without an answer')));
      sending.on('error', (error) => {
        const wasStale = sending.reusedSocket && !isAnswered && hasErrno(error, 'ECONNRESET');
        if (wasStale && !body && isReadMethod(method)) resolve(this.send(outgoing));
        else reject(error);
      });
    });
  }

  #agentFor(key: string, connect: () => Promise<Duplex>): Agent {
    const agent = this.#agents.get(key) ?? new Agent({ keepAlive: true, timeout: IDLE_MS });
    this.#agents.set(key, agent);
    agent.createConnection = (_, done) => {
      connect().then(
        (socket) => done?.(null, socket),
        (error) => done?.(error, undefined as never),
      );
      return undefined;
    };
    return agent;
  }
}

/** Sends the body of a request with `Expect: 100-continue`, unless the server answers without it. */
function whenContinued(sending: ClientRequest, body: (sink: Writable) => void): void {
  const stopWaiting = (): void => {
    clearTimeout(timer);
    sending.off('continue', send).off('response', abandon).off('close', stopWaiting);
  };
  const send = (): void => {
    stopWaiting();
    body(sending);
  };
  const abandon = (answer: IncomingMessage): void => {
    stopWaiting();
    answer.once('end', () => sending.destroy());
  };
  const timer = setTimeout(send, CONTINUE_WITHIN_MS);
  sending.once('continue', send).once('response', abandon).once('close', stopWaiting);
}

/** Sends a stream as a body. Unlike `pipeline`, this fails the request with the stream's own error. */
export const bodyFrom =
  (stream: Readable) =>
  (sink: Writable): void => {
    finished(stream, { writable: false }, (error) => error && sink.destroy(error));
    stream.pipe(sink);
  };

const decoders: Record<string, () => Transform> = {
  gzip: createGunzip,
  'x-gzip': createGunzip,
  deflate: createInflate,
  br: createBrotliDecompress,
};

/** Returns the streams that decompress a response, in order. Throws for an encoding that is not supported. */
export function decodersFor({ headers }: IncomingMessage): Transform[] {
  return [headers['content-encoding'], headers['transfer-encoding']]
    .join(',')
    .toLowerCase()
    .split(',')
    .map((name) => name.trim())
    .filter((name) => !NOT_ENCODED.includes(name))
    .reverse()
    .map((name, index) => {
      const create = index < MAX_ENCODINGS ? ownValue(decoders, name) : undefined;
      if (!create) throw new Error(`The answer is encoded as ${name}, which cannot be searched for secrets`);
      return create();
    });
}

/** An answer's body, decompressed. */
export function contentOf(answer: IncomingMessage): Readable {
  // An error in a pipeline reaches the reader through its last stream.
  return decodersFor(answer).reduce<Readable>(
    (source, decoder) => pipeline(source, decoder, () => {}),
    answer,
  );
}

/** Reads a response's whole body, decompressed. Throws if it is larger than `maxBytes`. */
export async function readWhole(answer: IncomingMessage, maxBytes: number): Promise<Buffer> {
  const tooLarge = (): Error => new Error(`The answer is larger than ${formatBytes(maxBytes)}`);
  return buffer(upTo(contentOf(answer), maxBytes, tooLarge));
}
