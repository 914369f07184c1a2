import {
  Client,
  type ConnectOptions,
  type RequestOptions,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  specTypeSchemas,
} from '@modelcontextprotocol/client';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';
import { hasErrno, WritError } from '../../shared/errors.js';
import { limits } from '../../shared/limits.js';
import type { OfferedTools } from '../../shared/tools.js';
import type { SendAttempt } from '../common/remote/send-attempt.js';
import { CLIENT_INFO } from './result.js';
import { type Context, TargetHttp } from './target-http.js';
import { TargetTransport } from './target-transport.js';
import { listTools } from './tool-list.js';
import type { Agreement } from './warm-sessions.js';

/** How long to wait for `server/discover`, which a server of an earlier revision may never answer. */
const DISCOVER_WITHIN_MS = 10_000;
/** The statuses of a failed `initialize` that, by the specification, suggest the HTTP+SSE transport. */
const SSE_STATUSES = [400, 404, 405];
const UNREACHABLE = ['ECONNREFUSED', 'ETIMEDOUT', 'EHOSTUNREACH', 'ENETUNREACH'];

const isDiscoveryFailure = (error: unknown): error is SdkError =>
  error instanceof SdkError &&
  [SdkErrorCode.EraNegotiationFailed, SdkErrorCode.RequestTimeout].includes(error.code);

/** The HTTP status that an error reports, or 0. */
export const statusOf = (error: unknown): number => (error instanceof SdkHttpError ? error.status : 0);

/** One operation's MCP client for an HTTP target. */
export class TargetConnection {
  readonly tasks = new TasksClientExtension();
  readonly client = new Client(CLIENT_INFO, {
    versionNegotiation: { mode: 'auto', probe: { timeoutMs: DISCOVER_WITHIN_MS } },
    // Supplying input means sending the call again.
    inputRequired: { autoFulfill: false },
    extensions: [this.tasks],
  });
  readonly http: TargetHttp;
  /** The action's own time limit ends a request, so the SDK's must never come first. */
  readonly options: RequestOptions;
  readonly #transport: TargetTransport;

  private constructor(
    sendAttempt: SendAttempt,
    private readonly context: Context,
    private readonly given: Partial<Agreement>,
  ) {
    const endpoint = given.endpoint ?? context.destination.target.mcp;
    this.options = { signal: sendAttempt.signal, timeout: limits.timeoutMs };
    this.http = new TargetHttp(sendAttempt, context, given.kind === 'sse');
    this.#transport = new TargetTransport(this.http, sendAttempt.signal, { ...given, endpoint });
    // Take a list as it comes, or the SDK would refuse all of it for one malformed tool.
    this.client.acceptResultType('tools/list', 'complete');
  }

  /** Finds the newest revision and the transport that the server speaks, and does that revision's handshake. */
  static async negotiate(sendAttempt: SendAttempt, context: Context): Promise<TargetConnection> {
    const open = (kind?: Agreement['kind']): Promise<TargetConnection> =>
      new TargetConnection(sendAttempt, context, { kind }).#connect(kind && { kind: 'legacy' });
    try {
      return await open();
    } catch (error) {
      if (SSE_STATUSES.includes(statusOf(error))) return open('sse').catch(() => Promise.reject(error));
      if (!isDiscoveryFailure(error)) throw error;
      // The SDK itself falls back to `initialize` only if `server/discover` is cleanly refused. Some earlier
      // servers crash or fall silent instead.
      const cause = error.cause ?? error;
      if (sendAttempt.signal.aborted || cause instanceof WritError || hasErrno(cause, ...UNREACHABLE))
        throw cause;
      return open('legacy').catch(() => Promise.reject(cause));
    }
  }

  /** Continues from an earlier handshake. This sends nothing, unless the transport is HTTP+SSE. */
  static resume(agreed: Agreement, sendAttempt: SendAttempt, context: Context): Promise<TargetConnection> {
    const { kind, protocolVersion } = agreed;
    const discover = { supportedVersions: [protocolVersion], capabilities: {} };
    const connection = new TargetConnection(sendAttempt, context, kind === 'sse' ? { kind } : agreed);
    return connection.#connect(kind === 'modern' ? { kind, discover } : { kind: 'legacy' });
  }

  async #connect(prior: ConnectOptions['prior']): Promise<this> {
    try {
      await this.client.connect(this.#transport, { ...this.options, prior });
      return this;
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  get agreement(): Agreement {
    const { client, given, http, context } = this;
    return {
      kind: given.kind ?? client.getProtocolEra() ?? 'legacy',
      protocolVersion: String(given.protocolVersion ?? client.getNegotiatedProtocolVersion()),
      endpoint: http.endpoint ?? given.endpoint ?? context.destination.target.mcp,
      sessionId: this.#transport.sessionId || undefined,
    };
  }

  /** Not the SDK's `listTools`, after which its `callTool` would compile the server's schemas on this thread. */
  listTools(): Promise<OfferedTools> {
    const requestPage = (cursor: string | undefined): Promise<unknown> =>
      this.client.request({ method: 'tools/list', params: { cursor } }, specTypeSchemas.Result, this.options);
    return listTools(requestPage, this.context);
  }

  /** Leaves the server's session open. */
  close(): Promise<void> {
    return this.#transport.close();
  }
}
