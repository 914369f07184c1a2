import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import {
  StreamableHTTPClientTransport,
  StreamableHTTPError,
} from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ErrorCode, McpError } from '@modelcontextprotocol/sdk/types.js';
import type { McpPayload } from '../../shared/actions/mcp.js';
import { WritError } from '../../shared/errors.js';
import { findFlaw, type JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import type { TargetOf } from '../../shared/network/targets.js';
import type { Outcome } from '../../shared/outcome.js';
import { formatBytes } from '../../shared/text.js';
import type { Channel, RemoteContext } from './channel.js';
import { keep, parseExactly } from './remote/answers.js';
import { Hiccup, Sending } from './remote/sending.js';
import { previewOfFile } from './spooled-output.js';

type Context = RemoteContext<TargetOf<'mcp'>>;

/** JSON-RPC's ways of saying that the call was not understood, and so not made. */
const REFUSALS = [
  ErrorCode.ParseError,
  ErrorCode.InvalidRequest,
  ErrorCode.MethodNotFound,
  ErrorCode.InvalidParams,
];
const GOODBYE_WITHIN_MS = 1000;

const { version } = createRequire(import.meta.url)('../../../package.json');

export const mcpChannel: Channel<McpPayload, Context> = {
  perform: (payload, context) =>
    Sending.run(context, `${payload.tool} on ${payload.target}`, async (sending) => {
      const conversation = new Conversation(sending, context);
      try {
        return await conclude(await conversation.call(payload), sending, context);
      } catch (error) {
        const refusal = refusalIn(error, sending);
        if (!refusal) throw conversation.lost.signal.reason ?? error;
        const message = `The server refused the call (${refusal}). Check the tool, its arguments and the target's login.`;
        return {
          effect: 'none',
          summary: `${sending.what} was refused`,
          ranToEnd: true,
          error: { code: 'tool_error', message },
        };
      } finally {
        await conversation.end();
      }
    }),
};

function refusalIn(error: unknown, sending: Sending): string | undefined {
  const status = error instanceof StreamableHTTPError ? (error.code ?? 0) : 0;
  if (status >= 400 && status < 500) return sending.quoted(`HTTP ${status}: ${(error as Error).message}`);
  // The official server gives the same code for a result that it finds malformed, after the tool has run.
  return error instanceof McpError && REFUSALS.includes(error.code) && !/result|output/i.test(error.message)
    ? sending.quoted(error.message)
    : undefined;
}

async function conclude(given: JsonObject, sending: Sending, context: Context): Promise<Outcome> {
  if (findFlaw(given)?.message.startsWith('nests')) throw new Error('Its result nests too deep');
  const { file, uri, paths } = await keep(context, 'result.json', Readable.from([JSON.stringify(given)]));
  const { text, truncated } = await previewOfFile(file, context.previewBytes);
  const whole = truncated ? undefined : (parseExactly(text, context) as JsonObject | undefined);
  const result = {
    ...(whole ?? { content: [{ type: 'text', text }], isError: given.isError }),
    truncated,
    uri,
  };
  const { writes } = context.aim;
  const done = { ranToEnd: true, result, answers: paths };
  if (given.isError !== true)
    return { ...done, effect: writes ? 'applied' : 'none', summary: `${sending.what} answered` };
  const said = sending.quoted(
    String((given.content as JsonObject[] | undefined)?.[0]?.text ?? 'no reason given'),
  );
  return {
    ...done,
    // The protocol does not say whether a tool that failed had changed anything.
    effect: writes ? 'unknown' : 'none',
    summary: `${sending.what} reported an error`,
    error: { code: 'tool_error', message: `The tool reported an error (${said}). Read result.content.` },
  };
}

/** One session with one call in it. The SDK speaks the protocol, and every request of its leaves by the outlet. */
class Conversation {
  /** Aborts when the call's answer can no longer come. */
  readonly lost = new AbortController();
  readonly #client = new Client({ name: 'writ', version });
  readonly #transport: StreamableHTTPClientTransport;
  /** Where the handshake was answered, after any redirect. */
  #endpoint?: URL;
  #isResumable = false;
  #isOver = false;

  constructor(
    private readonly sending: Sending,
    private readonly context: Context,
  ) {
    this.#transport = new StreamableHTTPClientTransport(new URL(this.#target.mcp), {
      fetch: (url, init) => this.#fetch(this.#endpoint ?? new URL(url), init),
    });
    this.#client.onerror = (error) =>
      /^Maximum reconnection/.test(error.message) && this.lost.abort(new Hiccup(error.message));
  }

  get #target(): TargetOf<'mcp'> {
    return this.context.aim.target as TargetOf<'mcp'>;
  }

  async call({ tool, arguments: given }: McpPayload): Promise<JsonObject> {
    const options = {
      signal: AbortSignal.any([this.sending.signal, this.lost.signal]),
      timeout: limits.timeoutMs,
      onresumptiontoken: () => {
        this.#isResumable = true;
      },
    };
    await this.#client.connect(this.#transport, { ...options, onresumptiontoken: undefined });
    return (await this.#client.callTool({ name: tool, arguments: given }, undefined, options)) as JsonObject;
  }

  async end(): Promise<void> {
    this.#isOver = true;
    // A courtesy, which also gives a notice of cancellation time to leave.
    await this.#transport.terminateSession().catch(() => {});
    await this.#client.close();
  }

  #fetch(url: URL, { method = 'GET', headers: given, body }: RequestInit = {}): Promise<Response> {
    const { sending, context } = this;
    const headers = Object.fromEntries(new Headers(given));
    // Only a stream that resumes the call's own is wanted, and 405 is how to decline the other.
    if (method === 'GET' && !headers['last-event-id'])
      return Promise.resolve(new Response(null, { status: 405 }));
    const bytes = typeof body === 'string' ? Buffer.from(body) : undefined;
    const message = typeof body === 'string' ? JSON.parse(body) : {};
    const isCall = message.method === 'tools/call';
    const isGoodbye = this.#isOver || message.method === 'notifications/cancelled';
    const call = {
      ...{ url, method, headers },
      body: bytes && { bytes: bytes.length, stream: Readable.from([bytes]) },
      beforeSend: isCall ? (socket: Socket) => this.#begin(socket) : undefined,
      signal: isGoodbye ? AbortSignal.timeout(GOODBYE_WITHIN_MS) : sending.signal,
    };
    return new Promise((resolve, reject) => {
      context.outlet
        .requestOwn(this.#target, call, async (answer) => {
          if (isCall) await context.sent();
          if (answer.status < 300) this.#endpoint = url;
          const { readable, writable } = new TransformStream();
          const hasBody = ![204, 205, 304].includes(answer.status);
          resolve(
            new Response(hasBody ? readable : null, { status: answer.status, headers: answer.headers }),
          );
          if (!hasBody) return;
          // The SDK drops a body that it does not need, and gives no reason.
          await Readable.toWeb(Readable.from(bounded(answer.body)))
            .pipeTo(writable)
            .catch((error) => error && Promise.reject(error));
        })
        .then(() => new Hiccup('The server ended its answer with no result'))
        .catch((error) => {
          reject(error);
          return error;
        })
        .then(async (reason) => {
          // The SDK would wait for ever. By the next turn it has read all that came.
          await nextTurn();
          if (isCall && !this.#isResumable) this.lost.abort(reason);
        });
    });
  }

  async #begin(socket: Socket): Promise<void> {
    // The SDK follows a redirect by sending the same message again.
    if (this.sending.isSent) throw new Error('The server redirected the call');
    await this.sending.begin(socket);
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
