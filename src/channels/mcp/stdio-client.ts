import { posix } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Client, type ClientOptions, type Progress, ProtocolError } from '@modelcontextprotocol/client';
import { z } from 'zod';
import type { SessionProcess } from '../../environments/session-processes.js';
import { messageOf } from '../../shared/errors.js';
import { WORKSPACE } from '../../shared/fields.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import type { Outcome } from '../../shared/outcome.js';
import { oneLine } from '../../shared/text.js';
import type { OfferedTools } from '../../shared/tools.js';
import type { ChannelContext, SandboxContext } from '../channel.js';
import { awaitAnswer, type Call, type EndWithoutAnswer } from '../common/session-process.js';
import {
  CLIENT_INFO,
  concludeCall,
  isRefusal,
  refused,
  type ToolEffects,
  withoutProtocolFields,
} from './result.js';
import { StoredTransport } from './stored-transport.js';
import { listTools } from './tool-list.js';

type Context = ChannelContext & Pick<SandboxContext, 'sandbox' | 'progress'>;

/** How an exchange with a server that is still running ended. */
export type Answer<Value> = { value: Value } | { error: unknown };

interface Options {
  /** The folders to offer. Without them none are offered, because a server may put them in place of its arguments. */
  roots?: string[];
  /** Whether an earlier worker has sent the call. */
  wasSent?: boolean;
  /** Whether the call only reads, and so needs no record that it was sent. */
  isRead?: boolean;
}

/** The action's own deadline ends a call, so the SDK's must never come first. */
const NO_TIMEOUT = { timeout: limits.timeoutMs };
/** The first revision of MCP that has no `initialize`. */
const STATELESS_REVISION = '2026-07-28';
/** The server has already answered `initialize` by then, so it is not still starting. */
const DISCOVER_WITHIN_MS = 10_000;
/** Results are not validated: `listTools` and `callTool` would compile the server's schemas on the main thread. */
const anyResult = z.looseObject({});

/**
 * The official SDK's client, for one call to a stdio server. If an earlier worker has sent the call, the client goes
 * through the same steps, and the transport gives it the stored answers in place of sending anything again.
 */
export class StdioClient {
  readonly #transport: StoredTransport;
  #client: Client;

  constructor(
    private readonly server: SessionProcess,
    call: Pick<Call, 'id' | 'from'>,
    private readonly options: Options,
    private readonly context: Context,
  ) {
    this.#transport = new StoredTransport(server, call, options, context);
    this.#client = this.#newClient();
  }

  /** Whether the tool call has been written to the server's input, by this worker or an earlier one. */
  get isCallSent(): boolean {
    return this.#transport.isCallSent;
  }

  /** Carries messages until `exchange` settles. The deadline, or a cancel, kills the server. */
  async until<Value>(
    deadline: number,
    exchange: Promise<Value>,
  ): Promise<{ answer: Answer<Value> } | EndWithoutAnswer> {
    let answer: Answer<Value> | undefined;
    exchange.then(
      (value) => {
        answer = { value };
      },
      (error) => {
        answer = { error };
      },
    );
    const look = async (): Promise<Answer<Value> | undefined> => {
      await this.#transport.deliverUntil(() => answer !== undefined);
      return answer;
    };
    const ending = await awaitAnswer(this.server, deadline, look, this.context);
    // A write that was still queued decides whether the call counts as sent.
    await this.#transport.flush();
    return ending;
  }

  /**
   * Sends `initialize`, and uses the stateless revision if the server refuses that. The other order would not be
   * safe over stdio, where some servers exit or fall silent if anything comes before `initialize`.
   */
  async connect(): Promise<void> {
    try {
      await this.#client.connect(this.#transport, NO_TIMEOUT);
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      this.#client = this.#newClient({
        versionNegotiation: { mode: { pin: STATELESS_REVISION }, probe: { timeoutMs: DISCOVER_WITHIN_MS } },
      });
      await this.#client.connect(this.#transport, NO_TIMEOUT).catch(() => Promise.reject(error));
      // Otherwise the SDK would refuse the whole list for one malformed tool.
      this.#client.acceptResultType('tools/list', 'complete');
      return;
    }
    // A server asks for its roots after the handshake. One round trip lets it do so before the call arrives.
    if (this.options.roots && !this.isCallSent) await this.#client.ping(NO_TIMEOUT);
  }

  list(): Promise<OfferedTools> {
    return listTools(
      (cursor) => this.#client.request({ method: 'tools/list', params: { cursor } }, anyResult, NO_TIMEOUT),
      this.context,
    );
  }

  /** Whether the server runs this tool only as a task, whose result has to be fetched with a second request. */
  async needsTask(tool: string, listed?: OfferedTools): Promise<boolean> {
    if (!this.#client.getServerCapabilities()?.tasks?.requests?.tools?.call) return false;
    const offered = listed ?? (await this.list().catch(() => undefined));
    return offered?.tools.find(({ name }) => name === tool)?.execution?.taskSupport === 'required';
  }

  async call(name: string, given: JsonObject, isTask: boolean): Promise<JsonObject> {
    const { known, progress } = this.context;
    const onprogress = ({ message, progress: done, total }: Progress): void =>
      progress(oneLine(known.maskText(message ?? `${done} of ${total ?? '?'}`), 200));
    const request = {
      method: 'tools/call',
      params: { name, arguments: given, task: isTask ? {} : undefined },
    };
    const result = await this.#client.request(request, anyResult, { ...NO_TIMEOUT, onprogress });
    const taskId = isObject(result.task) ? result.task.taskId : undefined;
    if (typeof taskId !== 'string') return withoutProtocolFields(result);
    return withoutProtocolFields(
      await this.#client.request({ method: 'tasks/result', params: { taskId } }, anyResult, NO_TIMEOUT),
    );
  }

  /** The outcome of a call that the server has answered, or has refused before it was sent. */
  async conclude(answer: Answer<JsonObject>, what: string, tool: ToolEffects): Promise<Outcome> {
    const { context, isCallSent } = this;
    const conclude = (result: JsonObject): Promise<Outcome> =>
      concludeCall(result, what, tool, {
        ...context,
        previewBytes: Math.max(context.previewBytes, limits.resultBytes),
      });
    if ('value' in answer) return conclude(answer.value);
    const { error } = answer;
    const text = oneLine(context.known.maskText(messageOf(error)), 400);
    // Once a tool has begun, as a task or by asking for input, no error may pass for a refusal of the call.
    const isRefused = error instanceof ProtocolError && isRefusal(error) && !this.#transport.hasToolBegun;
    if (!isCallSent || isRefused) return refused(what, text, isCallSent && tool.writes);
    return conclude({ isError: true, content: [{ type: 'text', text }] });
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  #newClient(options: ClientOptions = {}): Client {
    const { roots } = this.options;
    if (!roots) return new Client(CLIENT_INFO, options);
    const client = new Client(CLIENT_INFO, { ...options, capabilities: { roots: {} } });
    client.setRequestHandler('roots/list', () => ({
      roots: roots.map((path) => ({ uri: pathToFileURL(posix.resolve(WORKSPACE, path)).href })),
    }));
    return client;
  }
}
