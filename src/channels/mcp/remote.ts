import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import {
  StreamableHTTPClientTransport,
  StreamableHTTPError,
} from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { McpError, ResultSchema } from '@modelcontextprotocol/sdk/types.js';
import { logFailure } from '../../shared/background-failure.js';
import { messageOf, WritError } from '../../shared/errors.js';
import type { JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import type { TargetOf } from '../../shared/network/targets.js';
import { isUnclearStatus } from '../../shared/network/write-answers.js';
import { formatBytes } from '../../shared/text.js';
import type { OfferedTools } from '../../shared/tools.js';
import type { Channel, RemoteContext } from '../channel.js';
import { SendAttempt, TransientError } from '../common/remote/send-attempt.js';
import type { TargetDestination } from '../define-action.js';
import type { McpPayload } from './action.js';
import { withExactIntegers } from './integers.js';
import { CLIENT_INFO, concludeCall, isRefusal, refused } from './result.js';
import { assertPinned, concludeList, listTools } from './tool-list.js';

type Context = RemoteContext<TargetDestination<TargetOf<'mcp'>>>;

const CLOSE_WITHIN_MS = 1000;

export const mcpChannel: Channel<McpPayload, Context> = {
  perform: (payload, context) =>
    SendAttempt.run(context, `${payload.tool ?? 'tools/list'} on ${payload.target}`, async (sendAttempt) => {
      const session = new SingleCallSession(sendAttempt, context);
      try {
        const { tool, pin, readOnlyHint } = payload;
        const { name: target, writes } = context.destination;
        await session.connect();
        if (tool === undefined) return await concludeList(target, await session.list(), context);
        if (pin) await assertPinned({ target, tool, pin }, await session.list(), context);
        const result = await session.call(tool, payload.arguments);
        return await concludeCall(result, sendAttempt.what, { writes, readOnlyHint }, context);
      } catch (error) {
        const refusal = refusalIn(error, sendAttempt);
        if (!refusal) throw session.lost.signal.reason ?? error;
        const isTransient = context.resend !== undefined && statusOf(error) === 429;
        return {
          ...refused(sendAttempt.what, refusal, sendAttempt.isSent && context.destination.writes),
          isTransient,
        };
      } finally {
        await session.end();
      }
    }),
};

const statusOf = (error: unknown): number => (error instanceof StreamableHTTPError ? (error.code ?? 0) : 0);

function refusalIn(error: unknown, sendAttempt: SendAttempt): string | undefined {
  const status = statusOf(error);
  if (status >= 400 && !isUnclearStatus(status))
    return sendAttempt.quoted(`HTTP ${status}: ${(error as Error).message}`);
  return error instanceof McpError && isRefusal(error) ? sendAttempt.quoted(error.message) : undefined;
}

/**
 * An MCP session that makes one tool call. The SDK speaks the protocol, and sends through the egress client.
 */
class SingleCallSession {
  /** Aborts when the call's answer can no longer come. */
  readonly lost = new AbortController();
  readonly #client = new Client(CLIENT_INFO);
  readonly #transport: StreamableHTTPClientTransport;
  /** Where the handshake was answered, after any redirect. */
  #endpoint?: URL;
  #isResumable = false;
  #isOver = false;

  constructor(
    private readonly sendAttempt: SendAttempt,
    private readonly context: Context,
  ) {
    this.#transport = new StreamableHTTPClientTransport(new URL(this.#target.mcp), {
      fetch: (url, init) => this.#fetch(this.#endpoint ?? new URL(url), init),
    });
    // The SDK gives this error no code or class, so only its text identifies it.
    this.#client.onerror = (error) =>
      /^Maximum reconnection/.test(error.message) && this.lost.abort(new TransientError(error.message));
  }

  get #target(): TargetOf<'mcp'> {
    return this.context.destination.target;
  }

  get #options(): { signal: AbortSignal; timeout: number } {
    return {
      signal: AbortSignal.any([this.sendAttempt.signal, this.lost.signal]),
      timeout: limits.timeoutMs,
    };
  }

  connect(): Promise<void> {
    return this.#client.connect(this.#transport, this.#options);
  }

  list(): Promise<OfferedTools> {
    return listTools(
      (cursor) =>
        this.#client.request({ method: 'tools/list', params: { cursor } }, ResultSchema, this.#options),
      this.context,
    );
  }

  async call(tool: string, given: JsonObject): Promise<JsonObject> {
    const options = {
      ...this.#options,
      onresumptiontoken: () => {
        this.#isResumable = true;
      },
    };
    return (await this.#client.callTool({ name: tool, arguments: given }, undefined, options)) as JsonObject;
  }

  async end(): Promise<void> {
    this.#isOver = true;
    // Ending the session is optional, but it also gives a cancellation notice time to be sent.
    await this.#transport.terminateSession().catch((error) => {
      // 404 says that the session has ended already.
      if (statusOf(error) !== 404)
        logFailure('Ending an MCP session')(this.sendAttempt.quoted(messageOf(error)));
    });
    await this.#client.close();
  }

  #fetch(url: URL, { method = 'GET', headers: given, body }: RequestInit = {}): Promise<Response> {
    const { sendAttempt, context } = this;
    const headers = Object.fromEntries(new Headers(given));
    // Allow a GET only to resume the call's stream. A 405 tells the SDK that there is no notification stream.
    if (method === 'GET' && !headers['last-event-id'])
      return Promise.resolve(new Response(null, { status: 405 }));
    const bytes = typeof body === 'string' ? Buffer.from(body) : undefined;
    const message = typeof body === 'string' ? JSON.parse(body) : {};
    const isCall = message.method === 'tools/call';
    const isClosing = this.#isOver || message.method === 'notifications/cancelled';
    const call = {
      url,
      method,
      headers,
      body: bytes && { bytes: bytes.length, stream: Readable.from([bytes]) },
      beforeSend: isCall ? (socket: Socket) => this.#begin(socket) : undefined,
      signal: isClosing ? AbortSignal.timeout(CLOSE_WITHIN_MS) : sendAttempt.signal,
    };
    return new Promise((resolve, reject) => {
      context.egressClient
        .requestOwn(this.#target, call, async (answer) => {
          if (isCall) await context.sent();
          if (answer.status < 300) this.#endpoint = url;
          const { readable, writable } = new TransformStream();
          const hasBody = ![204, 205, 304].includes(answer.status);
          resolve(
            new Response(hasBody ? readable : null, { status: answer.status, headers: answer.headers }),
          );
          if (!hasBody) return;
          // The SDK cancels a body that it does not need, which rejects with no error. The `catch` ignores
          // that.
          const exact = withExactIntegers(bounded(answer.body), answer.headers['content-type']);
          await Readable.toWeb(Readable.from(exact))
            .pipeTo(writable)
            .catch((error) => error && Promise.reject(error));
        })
        .then(() => new TransientError('The server ended its answer with no result'))
        .catch((error) => {
          reject(error);
          return error;
        })
        .then(async (reason) => {
          // The response has ended. If it held no result, abort the call, because the SDK would wait forever.
          // First wait one event loop turn, so that the SDK has read all that arrived.
          await nextTurn();
          if (isCall && !this.#isResumable) this.lost.abort(reason);
        });
    });
  }

  async #begin(socket: Socket): Promise<void> {
    // Refuse a second send: the SDK follows a redirect by sending the same call again, which could repeat its
    // effect.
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
