import { randomBytes } from 'node:crypto';
import type { CallToolResult, Tool } from '@modelcontextprotocol/server';
import { hasCode, WritError } from '../../../shared/errors.js';
import { isObject, type JsonObject } from '../../../shared/json.js';
import type { ExecuteOptions } from '../../execute.js';
import { note } from './plain-text.js';
import type { McpSettings, ToolHost } from './server.js';
import { McpSession } from './session.js';
import type { WritTool } from './tool.js';
import { inspectionTools, sandboxTools } from './tools.js';

export const MAX_SESSIONS = 256;
/** A client that ignores `session` opens a session with each call, and must not push out those of other clients. */
const MAX_UNASKED_SESSIONS = 16;
/** How many calls one shared session remembers. It is then replaced, and kept until its successor is full. */
const CALLS_PER_SHARED_SESSION = 10_000;

const NEW = 'new';
const SESSION_ARGUMENT = {
  type: 'string',
  description: `The session from an earlier result, whose files and processes you keep. "${NEW}" starts another.`,
};

function withHandle(
  { content, structuredContent, ...result }: CallToolResult,
  handle: string,
): CallToolResult {
  const text = note(`this is a new session; to stay in it, pass session: "${handle}"`);
  return {
    ...result,
    content: [...content, { type: 'text', text }],
    structuredContent: structuredContent && { ...structuredContent, session: handle },
  };
}

/**
 * Sessions for clients of MCP 2026-07-28 over HTTP, where nothing ties one request to the next. As that revision
 * advises, a session has a random handle, which the model passes as an argument.
 */
export class SessionHandles implements ToolHost {
  /** Least recently used first. */
  readonly #sessions = new Map<string, McpSession>();
  /** The sessions that were opened for a call with no `session`, are idle, and have not been named since. */
  readonly #unasked = new Set<string>();
  /**
   * Capabilities and targets' tools have their own arguments, and no environment, so all clients call them in
   * one session. There, the random id of an operation or an artifact is the right to read it.
   */
  #shared: { current: McpSession; previous?: McpSession; callCount: number };
  readonly #endings = new Set<Promise<void>>();

  constructor(
    private readonly settings: McpSettings,
    private readonly report: (error: unknown) => void,
  ) {
    this.#shared = { current: this.#create(), callCount: 0 };
  }

  listingOf(tool: WritTool): Tool {
    const { listing } = tool;
    const needsSession = sandboxTools.includes(tool);
    if (this.settings.onlyCapabilities || !(needsSession || inspectionTools.includes(tool))) return listing;
    const { properties, required = [] } = listing.inputSchema;
    const inputSchema = {
      ...listing.inputSchema,
      properties: { ...properties, session: SESSION_ARGUMENT },
      // A model often leaves out an optional argument, and would lose its workspace.
      required: needsSession ? [...required, 'session'] : required,
    };
    return { ...listing, inputSchema };
  }

  async call(
    tool: WritTool,
    given: JsonObject,
    options: ExecuteOptions,
    earlier?: CallToolResult,
  ): Promise<CallToolResult> {
    const isInspection = inspectionTools.includes(tool);
    if (!isInspection && !sandboxTools.includes(tool)) return tool.call(given, this.#takeShared(), options);
    const { session: handle, ...own } = given;
    const named = handle && handle !== NEW ? this.#find(String(handle)) : undefined;
    if (isInspection) return this.#inspect((session) => tool.call(own, session, options), named);
    if (named) return tool.call(own, named, options);
    // An approval holds for one environment, so the call goes on in the session that it opened before the question.
    const opened = isObject(earlier?.structuredContent) && earlier.structuredContent.session;
    if (typeof opened === 'string')
      return withHandle(await tool.call(own, this.#find(opened), options), opened);
    return this.#callInNew(tool, own, options, handle === NEW);
  }

  /** Ends every session, and resolves when each has been cleaned up. */
  async close(): Promise<void> {
    for (const handle of this.#sessions.keys()) this.#end(handle);
    await Promise.all(this.#endings);
  }

  #create(): McpSession {
    return new McpSession(this.settings.client, this.settings.sessionSettings);
  }

  #takeShared(): McpSession {
    if (++this.#shared.callCount > CALLS_PER_SHARED_SESSION)
      this.#shared = { current: this.#create(), previous: this.#shared.current, callCount: 1 };
    return this.#shared.current;
  }

  #find(handle: string): McpSession {
    const session = this.#sessions.get(handle);
    if (!session)
      throw new WritError(
        'not_found',
        `That session has ended, or never existed. Use the session from an earlier result, or "${NEW}".`,
      );
    this.#unasked.delete(handle);
    // Reinsert the session to mark it as the most recently used.
    this.#sessions.delete(handle);
    this.#sessions.set(handle, session);
    return session;
  }

  /** Reads an operation or an artifact in the named session, or else in the shared ones. */
  async #inspect(
    read: (session: McpSession) => Promise<CallToolResult>,
    named: McpSession | undefined,
  ): Promise<CallToolResult> {
    const { current, previous } = this.#shared;
    for (const session of [named, previous]) {
      try {
        if (session) return await read(session);
      } catch (error) {
        if (!hasCode(error, 'not_found')) throw error;
      }
    }
    return read(current);
  }

  async #callInNew(
    tool: WritTool,
    given: JsonObject,
    options: ExecuteOptions,
    wasAskedFor: boolean,
  ): Promise<CallToolResult> {
    const [handle, session] = [`s-${randomBytes(16).toString('hex')}`, this.#create()];
    this.#sessions.set(handle, session);
    this.#endOldest(this.#sessions, MAX_SESSIONS);
    try {
      const result = await tool.call(given, session, options);
      options.signal?.throwIfAborted();
      if (!wasAskedFor && this.#sessions.has(handle)) this.#unasked.add(handle);
      this.#endOldest(this.#unasked, MAX_UNASKED_SESSIONS);
      return withHandle(result, handle);
    } catch (error) {
      // The client never learns the handle, so nobody could use this session again.
      this.#end(handle);
      throw error;
    }
  }

  #endOldest(handles: Map<string, unknown> | Set<string>, limit: number): void {
    const [oldest] = handles.keys();
    if (oldest && handles.size > limit) this.#end(oldest);
  }

  #end(handle: string): void {
    const session = this.#sessions.get(handle);
    if (!session) return;
    this.#sessions.delete(handle);
    this.#unasked.delete(handle);
    const ending = session
      .end()
      .catch(this.report)
      .finally(() => this.#endings.delete(ending));
    this.#endings.add(ending);
  }
}
