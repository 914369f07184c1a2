import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { getRequestListener } from '@hono/node-server';
import {
  createMcpHandler,
  isLegacyRequest,
  WebStandardStreamableHTTPServerTransport as SessionTransport,
} from '@modelcontextprotocol/server';
import { messageOf, WritError } from '../../../shared/errors.js';
import { sha256 } from '../../../shared/fingerprint.js';
import { limits } from '../../../shared/limits.js';
import { createMcpServer, inSession, type McpSettings } from './server.js';
import { McpSession } from './session.js';
import { MAX_SESSIONS, SessionHandles } from './session-handles.js';

const BODY_LIMIT = { maxRequestBodySize: limits.requestBytes };
const LOOPBACK = /^(http:\/\/)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/;

export interface McpListener {
  url: string;
  close(): Promise<void>;
}

const refusal = (status: number, message: string): Response =>
  Response.json({ jsonrpc: '2.0', id: null, error: { code: -32_000, message } }, { status });

/**
 * Serves MCP over Streamable HTTP on loopback. Other users of the machine can reach loopback, so the path
 * contains a secret key.
 */
export async function listen(
  port: number,
  key: string,
  settings: McpSettings,
  report: (error: unknown) => void,
): Promise<McpListener> {
  /** The open sessions of clients up to 2025-11-25, least recently used first. */
  const sessions = new Map<string, SessionTransport>();
  const sessionEnds = new Set<Promise<void>>();
  const handles = new SessionHandles(settings, report);
  const sessionless = createMcpHandler(() => createMcpServer(settings, handles), {
    ...BODY_LIMIT,
    legacy: 'reject',
  });
  const path = `/mcp/${key}`;

  async function openSession(request: Request): Promise<Response> {
    const session = new McpSession(settings.client, settings.sessionSettings);
    const transport = new SessionTransport({
      ...BODY_LIMIT,
      sessionIdGenerator: randomUUID,
      async onsessioninitialized(id) {
        // Most clients never close their session, so evict the least recently used one.
        if (sessions.size >= MAX_SESSIONS) await sessions.values().next().value?.close();
        sessions.set(id, transport);
      },
    });
    transport.onclose = () => {
      sessions.delete(String(transport.sessionId));
      const end = session
        .end()
        .catch(report)
        .finally(() => sessionEnds.delete(end));
      sessionEnds.add(end);
    };
    await createMcpServer(settings, inSession(session)).connect(transport);
    const response = await transport.handleRequest(request);
    // The request did not initialize a session.
    if (transport.sessionId === undefined) await transport.close();
    return response;
  }

  async function handle(request: Request): Promise<Response> {
    const host = request.headers.get('host') ?? '';
    if (!LOOPBACK.test(host) || !LOOPBACK.test(request.headers.get('origin') ?? host))
      return refusal(403, 'Only a client on this machine is served.');
    const { pathname, search } = new URL(request.url);
    if (sha256(pathname + search) !== sha256(path))
      return refusal(404, 'Use the whole URL that `writ mcp` printed.');
    const id = request.headers.get('mcp-session-id');
    const transport = id && sessions.get(id);
    if (transport) {
      // Reinsert the session to mark it as the most recently used.
      sessions.delete(id);
      sessions.set(id, transport);
      return transport.handleRequest(request);
    }
    if (!(await isLegacyRequest(request, undefined, BODY_LIMIT))) return sessionless.fetch(request);
    return id === null ? openSession(request) : refusal(404, 'This session has ended. Initialize a new one.');
  }

  const server = createServer(
    getRequestListener(handle, {
      overrideGlobalObjects: false,
      errorHandler(error) {
        report(error);
        return refusal(500, 'The request failed. Read the output of `writ mcp`.');
      },
    }),
  );
  await once(server.listen(port, '127.0.0.1'), 'listening').catch((cause) => {
    throw new WritError(
      'invalid_request',
      `Port ${port} cannot be used (${messageOf(cause)}). Choose another.`,
    );
  });
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`,
    async close() {
      server.close();
      await Promise.all([sessionless, ...sessions.values()].map((one) => one.close()));
      server.closeAllConnections();
      await Promise.all([...sessionEnds, handles.close()]);
    },
  };
}
