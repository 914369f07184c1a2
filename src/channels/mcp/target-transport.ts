import {
  type JSONRPCMessage,
  type JSONRPCRequest,
  type JSONRPCResponse,
  type RequestId,
  SdkErrorCode,
  SdkHttpError,
  SSEClientTransport,
  SseError,
  StreamableHTTPClientTransport,
  type Transport,
  type TransportSendOptions,
} from '@modelcontextprotocol/client';
import { messageOf, WritError } from '../../shared/errors.js';
import { TransientError } from '../common/remote/send-attempt.js';
import type { TargetHttp } from './target-http.js';
import type { Agreement } from './warm-sessions.js';

/** Each operation has a client of its own, which counts from 0, but an id must be unique within a session. */
let lastRequestId = 0;

interface Unanswered {
  clientId: RequestId;
  resolve(): void;
  reject(error: unknown): void;
}

/**
 * Wraps the SDK's HTTP transports for one operation. It lets several clients share a session, and fails a request
 * whose answer can no longer come, for which the SDK would wait until its timeout.
 */
export class TargetTransport implements Transport {
  onmessage?: Transport['onmessage'];
  onclose?: () => void;
  readonly hasPerRequestStream: boolean;
  readonly #inner: Transport;
  /** By the id that the server sees. */
  readonly #unanswered = new Map<unknown, Unanswered>();
  readonly #notifications: Promise<unknown>[] = [];
  #streamError?: unknown;

  constructor(
    private readonly http: TargetHttp,
    private readonly signal: AbortSignal,
    /** With a `protocolVersion`, this continues from an earlier handshake. */
    private readonly agreed: Partial<Agreement> & Pick<Agreement, 'endpoint'>,
  ) {
    const { kind, endpoint, sessionId, protocolVersion } = agreed;
    this.hasPerRequestStream = kind !== 'sse';
    this.#inner =
      kind === 'sse'
        ? new SSEClientTransport(new URL(endpoint), { fetch: (url, init) => http.fetch(new URL(url), init) })
        : new StreamableHTTPClientTransport(new URL(endpoint), {
            fetch: (url, init) => http.fetch(new URL(http.endpoint ?? url), init),
            sessionId,
            protocolVersion,
          });
    this.#inner.onmessage = (message) =>
      'method' in message ? this.onmessage?.(message) : this.#answer(message);
    this.#inner.onerror = (error) => {
      this.#streamError = error.cause;
      if (error instanceof SseError) for (const id of this.#unanswered.keys()) this.#giveUp(id);
    };
  }

  /** The SDK's client skips the handshake if this is set, so it is empty for a known server with no sessions. */
  get sessionId(): string | undefined {
    return this.#inner.sessionId ?? (this.agreed.protocolVersion ? '' : undefined);
  }

  setProtocolVersion(version: string): void {
    this.#inner.setProtocolVersion?.(version);
  }

  start(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.signal.throwIfAborted();
      // The SDK heeds no signal while it opens a stream or asks for the server's revisions.
      this.signal.addEventListener('abort', () => {
        reject(this.signal.reason);
        for (const one of this.#unanswered.values()) one.reject(this.signal.reason);
      });
      this.#inner.start().then(resolve, reject);
    });
  }

  /** First waits until any cancellation notice has been sent. */
  async close(): Promise<void> {
    await Promise.allSettled(this.#notifications);
    await this.#inner.close();
    this.onclose?.();
  }

  send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    if (!('method' in message)) return this.#inner.send(message);
    if ('id' in message) return this.#request(message, options);
    const { params } = message;
    const [requestId] = [...this.#unanswered].find(([, one]) => one.clientId === params?.requestId) ?? [];
    const sending = this.#inner.send(requestId ? { ...message, params: { ...params, requestId } } : message);
    this.#notifications.push(sending);
    return sending;
  }

  /** Resolves when the request is answered. The SDK fails a request whose `send` rejects. */
  #request(request: JSONRPCRequest, options?: TransportSendOptions): Promise<void> {
    const id = ++lastRequestId;
    return new Promise((resolve, reject) => {
      this.#unanswered.set(id, { clientId: request.id, resolve, reject });
      this.#inner.send({ ...request, id }, { ...options, onRequestStreamEnd: () => this.#giveUp(id) }).then(
        () => this.hasPerRequestStream && !this.http.answers.get(id)?.isStream && this.#giveUp(id),
        (error) => reject(withStatus(error, this.http.answers.get(id)?.status)),
      );
    });
  }

  #answer(message: JSONRPCResponse): void {
    // Some servers answer with the id as a string.
    const id = Number(message.id);
    const request = this.#unanswered.get(id);
    if (!request) return;
    this.#unanswered.delete(id);
    this.onmessage?.({ ...message, id: request.clientId });
    request.resolve();
  }

  #giveUp(id: unknown): void {
    const cause = this.#streamError;
    const why = cause ? messageOf(cause) : 'The server ended its answer with no result';
    this.#unanswered.get(id)?.reject(cause instanceof WritError ? cause : new TransientError(why));
  }
}

/** Gives every failure with an HTTP status the same class. The SDK has several, and some drop the status. */
function withStatus(error: unknown, status = 0): unknown {
  if (status < 400 || error instanceof SdkHttpError) return error;
  return new SdkHttpError(SdkErrorCode.ClientHttpNotImplemented, messageOf(error), { status });
}
