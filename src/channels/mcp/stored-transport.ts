import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  isSpecType,
  type JSONRPCMessage,
  type JSONRPCRequest,
  type RequestId,
  type Transport,
} from '@modelcontextprotocol/client';
import { LRUCache } from 'lru-cache';
import type { SessionProcess } from '../../environments/session-processes.js';
import { contentOf } from '../../sandboxes/content.js';
import { isObject, tryParseJson } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import type { SandboxContext } from '../channel.js';
import type { Call } from '../common/session-process.js';
import { quoteLargeIntegers } from './integers.js';
import { LineReader } from './line-reader.js';
import { nestsTooDeep } from './result.js';

type Message = Record<string, unknown>;

/** The ids of the requests that a server gets only once, by method. Servers that are running have seen them. */
const HANDSHAKE_IDS: Record<string, string> = { initialize: 'hello', 'server/discover': 'discover' };
const INITIALIZED_ID = 'greeted';
/** Not one of the codes that mean a refusal. */
const UNREADABLE_ANSWER = 0;
/** How long one delivery may take, so that the caller can check for a cancel while a server floods its output. */
const DELIVERY_MS = 1000;

/**
 * How far this worker has read each server's output, by sandbox and process. It only saves time: a new worker
 * reads from the start, and its replies to requests that were already answered are not written again.
 */
const readOffsets = new LRUCache<string, number>({ max: 1000 });

/**
 * Connects the SDK's client to a server's stored input and output, which outlive the worker. Each call has a new
 * client, so the handshake, the call and each reply get an id that does not depend on the client, and the
 * provider writes an input with a given id only once.
 */
export class StoredTransport implements Transport {
  onmessage?: Transport['onmessage'];
  onclose?: () => void;
  /** Whether the tool call has been written to the server's input, by this worker or an earlier one. */
  isCallSent: boolean;
  /** Whether the server has given the tool call a result, which may only name a task or ask for input. */
  hasToolBegun = false;
  readonly #isRead: boolean;
  /** How many `tools/call` requests the client has made. It makes another to give a tool the input that it asks for. */
  #callRequests = 0;
  readonly #lines: LineReader;
  readonly #serverKey: string;
  /** The client's ids of its unanswered requests, by the id that the server sees. */
  readonly #clientIds = new Map<unknown, RequestId>();
  /** The server's ids of its requests, by their offset in its output, which is the id that the client sees. */
  readonly #serverIds = new Map<unknown, unknown>();
  #writes: Promise<void> = Promise.resolve();

  constructor(
    private readonly server: SessionProcess,
    private readonly call: Pick<Call, 'id' | 'from'>,
    { wasSent = false, isRead = false },
    private readonly context: Pick<SandboxContext, 'sandbox' | 'sent'>,
  ) {
    this.isCallSent = wasSent;
    this.#isRead = isRead;
    this.#lines = new LineReader(server.attached.output('stdout'), limits.messageBytes);
    this.#serverKey = `${context.sandbox.id} ${server.name}`;
  }

  async start(): Promise<void> {}

  async close(): Promise<void> {
    const { onclose } = this;
    // A second client may follow, and would otherwise pass its messages on to the first.
    this.onmessage = this.onclose = undefined;
    onclose?.();
  }

  /** Waits for the queued messages to be written. */
  flush(): Promise<void> {
    return this.#writes;
  }

  /** Queues the message. A failed write is not the server's answer, so `deliverUntil` throws it instead. */
  async send(message: JSONRPCMessage): Promise<void> {
    if (!('method' in message))
      this.#write(`reply-${message.id}`, { ...message, id: this.#serverIds.get(message.id) });
    else if ('id' in message) this.#request(message);
    else this.#write(message.method === 'notifications/initialized' ? INITIALIZED_ID : undefined, message);
  }

  #request(request: JSONRPCRequest): void {
    const { method, params } = request;
    const isCall = method === 'tools/call';
    const stableId = isCall ? this.#nextCallId() : HANDSHAKE_IDS[method];
    const id = stableId ?? randomUUID();
    this.#clientIds.set(id, request.id);
    const hasProgress = params?._meta?.progressToken !== undefined;
    // An input's id costs a flush to disk, so a request that is safe to repeat is written without one.
    this.#write(isCall && this.#isRead ? undefined : stableId, {
      ...request,
      id,
      params: hasProgress ? { ...params, _meta: { ...params._meta, progressToken: id } } : params,
    });
  }

  #nextCallId(): string {
    return ++this.#callRequests === 1 ? this.call.id : `${this.call.id}-${this.#callRequests}`;
  }

  #write(id: string | undefined, message: Message): void {
    this.#writes = this.#writes.then(async () => {
      const content = contentOf(`${JSON.stringify(message)}\n`);
      const isWritten = await this.server.attached.write({ id, content });
      if (message.id !== this.call.id || !isWritten || this.isCallSent) return;
      this.isCallSent = true;
      await this.context.sent();
    });
    this.#writes.catch(() => {});
  }

  /** Waits until the client has reacted to all that it was given, and its messages have been written. */
  async #settle(): Promise<void> {
    for (let awaited: Promise<void> | undefined; awaited !== this.#writes; await nextTurn()) {
      awaited = this.#writes;
      await awaited;
    }
  }

  /** Gives the client the server's new messages one at a time, until none is left or `isDone` returns true. */
  async deliverUntil(isDone: () => boolean): Promise<void> {
    const { attached } = this.server;
    // Read to the end of a server that has exited, since the caller will not look again.
    const pauseAt = (await attached.hasEnded()) ? Number.POSITIVE_INFINITY : Date.now() + DELIVERY_MS;
    await this.#settle();
    while (!isDone() && Date.now() < pauseAt) {
      const line = await this.#lines.next();
      if (!line) break;
      const message = line.text === undefined ? this.#tooLarge(line.offset) : parsed(line.text);
      const translated = message && this.#translate(message, line.offset);
      if (!translated) continue;
      this.onmessage?.({ jsonrpc: '2.0', ...translated } as JSONRPCMessage);
      await this.#settle();
      if (message.result && Object.values(HANDSHAKE_IDS).includes(String(message.id)))
        this.#skipWhatWasRead();
    }
    if (isDone()) readOffsets.set(this.#serverKey, this.#lines.offset);
  }

  /** A line that is too long to read is taken for the answer to the request that is waiting, if it came after it. */
  #tooLarge(offset: number): Message | undefined {
    if (offset < this.call.from.stdout) return undefined;
    const message = `Its answer is larger than ${formatBytes(limits.messageBytes)}`;
    return { id: [...this.#clientIds.keys()].at(-1), error: { code: UNREADABLE_ANSWER, message } };
  }

  /** Returns the message with the ids that the client knows, or undefined if it is not for this client. */
  #translate({ id, method, params, result, error }: Message, offset: number): Message | undefined {
    if (method === undefined) {
      const clientId = this.#clientIds.get(id);
      this.#clientIds.delete(id);
      if (id === this.call.id && result !== undefined) this.hasToolBegun = true;
      return clientId === undefined ? undefined : { id: clientId, ...answerOf(result, error) };
    }
    if (nestsTooDeep(params)) return undefined;
    if (id !== undefined) {
      this.#serverIds.set(offset, id);
      return { id: offset, method, params };
    }
    if (method !== 'notifications/progress' || !isObject(params)) return undefined;
    const progressToken = this.#clientIds.get(params.progressToken);
    return progressToken === undefined ? undefined : { method, params: { ...params, progressToken } };
  }

  #skipWhatWasRead(): void {
    this.#lines.skipTo(Math.min(readOffsets.get(this.#serverKey) ?? 0, this.call.from.stdout));
  }
}

/** Turns a malformed answer into an error. The client would ignore it, and wait for another. */
function answerOf(result: unknown, error: unknown): Message {
  if (isObject(error)) {
    const code = Number.isSafeInteger(error.code) ? error.code : UNREADABLE_ANSWER;
    return {
      error: { code, message: typeof error.message === 'string' ? error.message : 'no reason given' },
    };
  }
  if (isObject(result) && !nestsTooDeep(result) && isSpecType.Result(result)) return { result };
  return { error: { code: UNREADABLE_ANSWER, message: 'its result is malformed' } };
}

/** Returns undefined for a line that is no message, such as a log line. */
function parsed(line: string): Message | undefined {
  if (!/^\s*\{/.test(line)) return undefined;
  return tryParseJson(line, (text) => JSON.parse(quoteLargeIntegers(text))) as Message | undefined;
}
