import { randomBytes } from 'node:crypto';
import type { Duplex } from 'node:stream';
import { ProtocolError } from '../../guest/protocol/frames.js';
import { greetingOf, NONCE_CHARACTERS, TextFinder } from '../../guest/protocol/handshake.js';
import { PROTOCOL_VERSION, type Request } from '../../guest/protocol/messages.js';
import { Session } from '../../guest/protocol/session.js';
import type { AgentStream } from '../../guest/protocol/stream.js';
import { WritError } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { replies } from './replies.js';

/** How many times in each `answerWithinMs` the agent is asked whether it still answers. */
const PINGS = 4;
/** A start gets one more `answerWithinMs` for each this many bytes of input. */
const START_BYTES_PER_WAIT = 8 * MiB;
/** Requests that last as long as a process does, or have a time limit of their own. */
const UNTIMED: Request['type'][] = ['hello', 'read', 'tool', 'wait', 'waitForProgram'];

/** How long an agent may take over a request. Without a limit, one that answers only pings could hold up a kill. */
function replyTimeoutOf(request: Request, answerWithinMs: number): number | undefined {
  if (request.type !== 'start') return UNTIMED.includes(request.type) ? undefined : answerWithinMs;
  const bytes = request.files.reduce((sum, file) => sum + file.bytes, request.scriptBytes);
  return answerWithinMs * (1 + bytes / START_BYTES_PER_WAIT);
}

/** The agent has not answered in time. */
export class AgentSilent extends Error {}

type Replies = typeof replies;
type ReplyTo<Type> = Type extends keyof Replies ? ReturnType<Replies[Type]['parse']> : unknown;

/** One session with a sandbox's agent. It lasts until its byte stream fails, or the agent stops answering. */
export class AgentConnection {
  /** Identifies this run of the agent. */
  bootId = '';
  readonly session: Session;

  /** Begins a session. The connection owns `transport` from then on. `onStream` gets the streams that the agent opens. */
  static async open(
    transport: Duplex,
    key: string,
    answerWithinMs: number,
    onStream: (stream: AgentStream) => void,
  ): Promise<AgentConnection> {
    const connection = new AgentConnection(transport, key, answerWithinMs, onStream);
    const { version, bootId } = await connection.#ping();
    if (version !== PROTOCOL_VERSION) {
      const message = `This sandbox's agent speaks protocol ${version}, and this Writ speaks ${PROTOCOL_VERSION}. Upgrade Writ.`;
      throw connection.close(new WritError('state_incompatible', message));
    }
    connection.bootId = bootId;
    const pings = setInterval(() => connection.#ping().catch(() => {}), answerWithinMs / PINGS).unref();
    void connection.closed.then(() => clearInterval(pings));
    return connection;
  }

  private constructor(
    transport: Duplex,
    key: string,
    private readonly answerWithinMs: number,
    onStream: (stream: AgentStream) => void,
  ) {
    const nonce = randomBytes(NONCE_CHARACTERS / 2).toString('hex');
    const replyWithinMs = (request: object): number | undefined =>
      replyTimeoutOf(request as Request, answerWithinMs);
    const session = new Session({ side: 'worker', transport, onStream, replyWithinMs });
    let echo: TextFinder | undefined = new TextFinder(nonce);
    transport
      .on('data', (chunk: Buffer) => {
        const frames = echo ? echo.find(chunk)?.after : chunk;
        if (!frames) return;
        echo = undefined;
        session.receive(frames);
      })
      .on('error', (error) => session.close(error))
      .once('end', () => transport.destroy())
      .once('close', () => session.close(new Error("The stream to the sandbox's agent has closed")))
      .write(greetingOf(nonce, key));
    void session.closed.then(() => transport.destroy());
    this.session = session;
  }

  /** Resolves with the reason when the session is over. */
  get closed(): Promise<Error> {
    return this.session.closed;
  }

  /** Fails every open stream, and returns the reason. The agent and its processes go on. */
  close(reason = new Error('The worker has closed its session with the sandbox')): Error {
    this.session.close(reason);
    return reason;
  }

  open(request: Request): AgentStream {
    return this.session.open(request);
  }

  /** Sends a request that carries no bytes, and returns its validated reply. */
  call<Sent extends Request>(request: Sent, signal?: AbortSignal): Promise<ReplyTo<Sent['type']>> {
    return this.#validated(request.type as Sent['type'], this.session.call(request, signal));
  }

  /** Waits for a stream's reply, and validates it. A wrong reply closes the session. */
  replyTo<Type extends Request['type']>(type: Type, stream: AgentStream): Promise<ReplyTo<Type>> {
    return this.#validated(type, stream.reply);
  }

  async #validated<Type extends Request['type']>(
    type: Type,
    coming: Promise<unknown>,
  ): Promise<ReplyTo<Type>> {
    const reply = await coming;
    const parsed =
      type in replies ? replies[type as keyof Replies].safeParse(reply) : { success: true, data: undefined };
    if (parsed.success) return parsed.data as ReplyTo<Type>;
    throw this.close(new ProtocolError(`The sandbox's agent gave a malformed reply to "${type}"`));
  }

  #ping(): Promise<ReplyTo<'hello'>> {
    const giveUp = (): Error => this.close(new AgentSilent("The sandbox's agent does not answer"));
    const timer = setTimeout(giveUp, this.answerWithinMs).unref();
    return this.call({ type: 'hello' }).finally(() => clearTimeout(timer));
  }
}
