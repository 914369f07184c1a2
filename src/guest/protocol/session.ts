import { addAbortSignal, type Writable } from 'node:stream';
import { encodeFrame, type Frame, FrameReader, type FrameType, ProtocolError } from './frames.js';
import { AgentStream, decodeJson, encodeJson } from './stream.js';

/** How many streams the other side may have open. Further ones are reset. */
export const MAX_STREAMS = 4096;
/** The worker keeps each request while its stream is open, and parsed JSON takes many times its length. */
const MAX_AGENT_REQUEST_BYTES = 8 * 1024;
/** With this many frames waiting to be sent, the other side has stopped reading. */
const MAX_WAITING_FRAMES = 8 * MAX_STREAMS;

export interface SessionOptions {
  /** The worker's streams have odd ids, and the agent's have even ids. */
  side: 'worker' | 'agent';
  transport: Writable;
  /** Receives each stream that the other side opens. */
  onStream(stream: AgentStream): void;
  /** Whether the caller of `receive` overwrites each chunk afterwards. */
  areChunksReused?: boolean;
  /** How long the reply to a request may take, after which its stream is reset. By default there is no limit. */
  replyWithinMs?(request: object): number | undefined;
}

/** Carries many streams over one byte stream, from a greeting until the session is closed. */
export class Session {
  /** If set, this is told of the bytes that pass through new buffers, in every session of the process. */
  static onTraffic?: (bytes: number) => void;
  /** Resolves with the reason when the session is closed. */
  readonly closed: Promise<Error>;
  #announceClose!: (reason: Error) => void;
  #closedFor?: Error;
  readonly #reader: FrameReader;
  readonly #streams = new Map<number, AgentStream>();
  #nextId: number;
  #lastPeerId = 0;
  #peerStreams = 0;
  #waitingFrames = 0;

  constructor(private readonly options: SessionOptions) {
    this.#reader = new FrameReader(options.areChunksReused);
    this.#nextId = options.side === 'worker' ? 1 : 2;
    this.closed = new Promise((resolve) => {
      this.#announceClose = resolve;
    });
  }

  get isClosed(): boolean {
    return this.#closedFor !== undefined;
  }

  /** Opens a stream. If the session is closed, the stream fails at once. */
  open(request: object): AgentStream {
    const id = this.#nextId;
    this.#nextId += 2;
    this.#send('open', id, encodeJson(request));
    const stream = this.#addStream(id, request);
    if (this.#closedFor) return stream.destroy(this.#closedFor);
    const withinMs = this.options.replyWithinMs?.(request);
    if (withinMs !== undefined) {
      const giveUp = (): unknown => stream.destroy(new Error("The sandbox's agent did not reply in time"));
      const timer = setTimeout(giveUp, withinMs).unref();
      const stop = (): void => clearTimeout(timer);
      stream.reply.then(stop, stop);
    }
    return stream;
  }

  /** Sends a request that carries no bytes, and returns its reply. */
  call(request: object, signal?: AbortSignal): Promise<unknown> {
    const stream = this.open(request).end().resume();
    if (signal) addAbortSignal(signal, stream);
    // The other side may never end the stream.
    return stream.reply.finally(() => stream.destroy());
  }

  /** Takes bytes from the transport. Bytes that break the protocol close the session. */
  receive(chunk: Buffer): void {
    const { areChunksReused } = this.options;
    if (!areChunksReused) Session.onTraffic?.(chunk.length);
    try {
      for (const frame of this.#reader.read(chunk)) {
        if (this.#closedFor) return;
        if (frame.type === 'open') this.#accept(frame);
        else if (frame.type === 'reply' && !this.#isOwn(frame.id))
          throw new ProtocolError('A reply has no request');
        else if (frame.type === 'data' && areChunksReused) {
          const copiedBytes = this.#streams.get(frame.id)?.receiveBorrowed(frame);
          if (copiedBytes) Session.onTraffic?.(copiedBytes);
        }
        // A frame for an unknown stream was sent before its sender learned that the stream was closed.
        else this.#streams.get(frame.id)?.receive(frame);
      }
    } catch (error) {
      this.close(error as Error);
    }
  }

  /** Fails every open stream. The transport is left to its owner. */
  close(reason: Error): void {
    if (this.#closedFor) return;
    this.#closedFor = reason;
    for (const stream of this.#streams.values()) stream.destroy(reason);
    this.#announceClose(reason);
  }

  #isOwn(id: number): boolean {
    return id % 2 === this.#nextId % 2;
  }

  #accept(frame: Frame): void {
    const { id } = frame;
    if (id <= this.#lastPeerId || this.#isOwn(id)) throw new ProtocolError('A stream has a wrong id');
    this.#lastPeerId = id;
    const isTooLarge = this.options.side === 'worker' && frame.bytes > MAX_AGENT_REQUEST_BYTES;
    if (isTooLarge || this.#peerStreams >= MAX_STREAMS) {
      const message = isTooLarge ? 'The request is too large' : 'Too many streams are open';
      this.#send('reset', id, encodeJson({ message }));
      return;
    }
    const stream = this.#addStream(id, decodeJson(frame));
    this.#peerStreams++;
    this.options.onStream(stream.once('close', () => this.#peerStreams--));
  }

  #addStream(id: number, request: unknown): AgentStream {
    const stream = new AgentStream(
      request,
      (type, payload, done) => this.#send(type, id, payload, done),
      this.options.transport,
      (other, signal) => this.call(other, signal),
    );
    this.#streams.set(id, stream);
    return stream.once('close', () => this.#streams.delete(id));
  }

  #send(type: FrameType, id: number, payload?: Buffer | Buffer[], done?: () => void): void {
    const parts = encodeFrame(type, id, payload);
    if (this.#waitingFrames >= MAX_WAITING_FRAMES)
      this.close(new ProtocolError('The other side does not read'));
    if (this.#closedFor) {
      if (done) process.nextTick(done);
      return;
    }
    Session.onTraffic?.(parts.reduce((bytes, { length }) => bytes + length, 0));
    const { transport } = this.options;
    // The frames of one tick go in one write.
    if (!transport.writableCorked) {
      transport.cork();
      process.nextTick(() => transport.uncork());
    }
    this.#waitingFrames++;
    for (const part of parts.slice(0, -1)) if (part.length > 0) transport.write(part);
    transport.write(parts.at(-1), (error) => {
      this.#waitingFrames--;
      if (error) this.close(error);
      done?.();
    });
  }
}
