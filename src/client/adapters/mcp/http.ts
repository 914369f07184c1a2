import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { messageOf, WritError } from '../../../shared/errors.js';
import { sha256 } from '../../../shared/fingerprint.js';
import { limits } from '../../../shared/limits.js';
import { type McpSettings, serveSession } from './server.js';

const MAX_SESSIONS = 256;
const LOOPBACK = /^(http:\/\/)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?$/;

export interface McpListener {
  url: string;
  close(): Promise<void>;
}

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
  /** The open sessions, least recently used first. */
  const sessions = new Map<string, StreamableHTTPServerTransport>();
  const sessionEnds = new Set<Promise<void>>();
  const path = `/mcp/${key}`;

  function openSession(): StreamableHTTPServerTransport {
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      maxRequestBodySize: limits.requestBytes,
      async onsessioninitialized(id) {
        // Most clients never close their session, so evict the least recently used one.
        if (sessions.size >= MAX_SESSIONS) await sessions.values().next().value?.close();
        sessions.set(id, transport);
      },
    });
    transport.onclose = () => transport.sessionId && sessions.delete(transport.sessionId);
    const end = serveSession(transport, settings)
      .catch(report)
      .finally(() => sessionEnds.delete(end));
    sessionEnds.add(end);
    return transport;
  }

  async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const refuse = (status: number, message: string): void => {
      response
        .writeHead(status, { 'Content-Type': 'application/json' })
        .end(JSON.stringify({ jsonrpc: '2.0', id: null, error: { code: -32_000, message } }));
    };
    const { host = '', origin = host, 'mcp-session-id': id } = request.headers;
    if (!LOOPBACK.test(host) || !LOOPBACK.test(origin))
      return refuse(403, 'Only a client on this machine is served.');
    if (sha256(request.url ?? '') !== sha256(path))
      return refuse(404, 'Use the whole URL that `writ mcp` printed.');
    const transport = id === undefined ? openSession() : sessions.get(String(id));
    if (!transport) return refuse(404, 'This session has ended. Initialize a new one.');
    // Reinsert the session to mark it as the most recently used.
    if (sessions.delete(String(id))) sessions.set(String(id), transport);
    await transport.handleRequest(request, response);
    // The request did not initialize a session.
    if (transport.sessionId === undefined) await transport.close();
  }

  const server = createServer((request, response) =>
    handle(request, response).catch((error) => {
      report(error);
      response.destroy();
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
      await Promise.all([...sessions.values()].map((transport) => transport.close()));
      server.closeAllConnections();
      await Promise.all(sessionEnds);
    },
  };
}
