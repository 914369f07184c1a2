import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import type { Answer } from '../../egress/egress-client.js';
import { WritError } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import type { TargetOf } from '../../shared/network/targets.js';
import { formatBytes } from '../../shared/text.js';
import type { RemoteContext } from '../channel.js';
import type { SendAttempt } from '../common/remote/send-attempt.js';
import type { TargetDestination } from '../define-action.js';
import { withExactIntegers } from './integers.js';

export type Context = RemoteContext<TargetDestination<TargetOf<'mcp'>>>;

const CANCEL_WITHIN_MS = 1000;
/** The messages that must still be sent after the attempt has been stopped. */
const CANCELS = ['notifications/cancelled', 'tasks/cancel'];

/**
 * The `fetch` of the SDK's transports. It sends through the operation's egress client, and arms the operation
 * once the connection for a `tools/call` is ready.
 */
export class TargetHttp {
  /** How `tools/call` was answered. */
  callAnswer?: Pick<Answer, 'status' | 'loginFailure'>;
  /** How each request was answered, by its JSON-RPC id. */
  readonly answers = new Map<unknown, { status: number; isStream: boolean }>();
  /** The URL of the last POST that succeeded. */
  endpoint?: string;

  constructor(
    private readonly sendAttempt: SendAttempt,
    private readonly context: Context,
    /** Whether answers come on the stream of a GET, as with the HTTP+SSE transport. */
    private readonly needsGetStream: boolean,
  ) {}

  fetch(url: URL, { method = 'GET', headers: given, body }: RequestInit = {}): Promise<Response> {
    const { context } = this;
    const headers = Object.fromEntries(new Headers(given));
    // Allow a GET only to resume an answer's stream. A 405 tells the SDK that there is no notification stream.
    if (method === 'GET' && !headers['last-event-id'] && !this.needsGetStream)
      return Promise.resolve(new Response(null, { status: 405 }));
    const bytes = typeof body === 'string' ? Buffer.from(body) : undefined;
    const message = typeof body === 'string' ? JSON.parse(body) : {};
    const isCall = message.method === 'tools/call';
    const request = {
      url,
      method,
      headers,
      body: bytes && { bytes: bytes.length, stream: Readable.from([bytes]) },
      writes: isCall && context.destination.writes,
      beforeSend: isCall ? (socket: Socket) => this.#arm(socket) : undefined,
      signal: this.#signalFor(method, message.method),
    };
    return new Promise((resolve, reject) => {
      context.egressClient
        .requestOwn(context.destination.target, request, async (answer) => {
          const { status, loginFailure } = answer;
          const type = answer.headers['content-type'] ?? '';
          if (isCall) {
            this.callAnswer = { status, loginFailure };
            await context.sent();
          }
          if (method === 'POST' && status < 300) this.endpoint = url.href;
          const isStream = status === 200 && /^text\/event-stream/i.test(type);
          if (message.method) this.answers.set(message.id, { status, isStream });
          const { readable, writable } = new TransformStream();
          const hasBody = ![204, 205, 304].includes(status);
          resolve(new Response(hasBody ? readable : null, { status, headers: answer.headers }));
          if (!hasBody) return;
          // The SDK cancels a body that it does not need, which rejects with no error. The `catch` ignores
          // that.
          await Readable.toWeb(Readable.from(withExactIntegers(bounded(answer.body), type)))
            .pipeTo(writable)
            .catch((error) => error && Promise.reject(error));
        })
        .catch(reject);
    });
  }

  #signalFor(httpMethod: string, mcpMethod: string): AbortSignal {
    if (CANCELS.includes(mcpMethod)) return AbortSignal.timeout(CANCEL_WITHIN_MS);
    // A cancel can be sent only while the session's stream is open. The egress client closes it afterwards.
    if (this.needsGetStream && httpMethod === 'GET') return new AbortController().signal;
    return this.sendAttempt.signal;
  }

  async #arm(socket: Socket): Promise<void> {
    // Every `tools/call` passes here, so nothing in the SDK can repeat one. Following a redirect would.
    if (this.sendAttempt.isSent) throw new Error('The server redirected the call');
    await this.sendAttempt.beforeSend(socket);
  }
}

async function* bounded(body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let bytes = 0;
  for await (const chunk of body) {
    bytes += chunk.length;
    if (bytes > limits.messageBytes)
      throw new WritError(
        'output_limit',
        `Its answer is larger than ${formatBytes(limits.messageBytes)}. Ask for less.`,
      );
    yield chunk;
  }
}
