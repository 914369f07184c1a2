import { randomUUID } from 'node:crypto';
import http from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { createMcpHandler, McpServer as ModernServer } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { onLoopback } from '../network/sites.js';

const said = (value) => ({
  content: [{ type: 'text', text: JSON.stringify(value) }],
  structuredContent: value,
});

/** JavaScript cannot hold 2^53 + 1, so the tracker says 2^53, and its last digit is changed on the way out. */
function sendOddInteger(response) {
  for (const method of ['write', 'end']) {
    const send = response[method].bind(response);
    response[method] = (chunk, ...more) => {
      const text = chunk?.length ? Buffer.from(chunk).toString('latin1') : '';
      const changed = text.replaceAll('9007199254740992', '9007199254740993');
      return send(changed === text ? chunk : Buffer.from(changed, 'latin1'), ...more);
    };
  }
}

function eventsInMemory() {
  const events = [];
  return {
    storeEvent: async (streamId, message) => String(events.push({ streamId, message })),
    async replayEventsAfter(lastId, { send }) {
      const { streamId } = events[lastId - 1];
      for (const [index, event] of events.entries())
        if (index >= lastId && event.streamId === streamId) await send(String(index + 1), event.message);
      return streamId;
    },
  };
}

/**
 * An issue tracker on the official SDKs' servers. The path chooses how it speaks:
 * - SDK 1, with sessions: /mcp streams its answers, /json gives plain JSON, /resumable can replay a stream,
 *   and /moved redirects to /mcp
 * - SDK 1: /stateless has no sessions, and /sse is the HTTP+SSE transport
 * - SDK 2: /modern speaks only 2026-07-28
 *
 * `seen` has each message. `intercept`, if set, sees a message first, and returns true if it has answered.
 */
export async function startTracker(token) {
  const [issues, cancelled, seen, sessions, streams] = [[], [], [], new Map(), new Map()];
  const control = { intercept: undefined };
  let latest;
  const tools = {
    create_issue: [
      { title: z.string(), mishap: z.enum(['drop', 'fail', 'hang', 'garble', 'pause']).optional() },
      async ({ title, mishap }, { signal, closeSSEStream }) => {
        issues.push(title);
        signal.addEventListener('abort', () => cancelled.push(title));
        if (mishap === 'drop') latest.destroy();
        if (mishap === 'pause') closeSSEStream();
        if (mishap === 'fail') throw new Error('the mail server is down');
        if (mishap === 'garble') return { content: [{ type: 'text', text: 1 }] };
        if (mishap === 'hang') await sleep(60_000, undefined, { signal });
        return said({ number: issues.length });
      },
    ],
    get_issue: [
      { title: z.string() },
      ({ title }) => said({ count: issues.filter((one) => one === title).length }),
    ],
    export: [
      { size: z.number() },
      ({ size }) => ({ content: [{ type: 'text', text: `${'x'.repeat(size)}END` }] }),
    ],
    last_id: [{}, () => said({ id: 2 ** 53 })],
    whoami: [{}, (_, { requestInfo }) => said({ login: requestInfo.headers.authorization })],
  };

  async function connect(transport) {
    const mcp = new McpServer({ name: 'tracker', version: '1' });
    for (const [name, [inputSchema, run]] of Object.entries(tools))
      mcp.registerTool(name, { inputSchema }, run);
    await mcp.connect(transport);
    return transport;
  }
  const serveModern = modernHandler((mcp) => {
    for (const [name, [shape, run]] of Object.entries(tools))
      mcp.registerTool(name, { inputSchema: z.object(shape) }, (given, { mcpReq, http: { req } }) =>
        run(given, { signal: mcpReq.signal, requestInfo: { headers: Object.fromEntries(req.headers) } }),
      );
  });

  async function serveSse(request, response, message) {
    const stream = streams.get(new URL(request.url, 'http://tracker.test').searchParams.get('sessionId'));
    if (stream) {
      latest = stream.response;
      return stream.transport.handlePostMessage(request, response, message);
    }
    if (request.method !== 'GET') return response.writeHead(405).end();
    const transport = await connect(new SSEServerTransport('/sse', response));
    streams.set(transport.sessionId, { transport, response });
  }

  const server = http.createServer(async (request, response) => {
    const { method, url, headers } = request;
    if (headers.authorization !== `Bearer ${token}`) return response.writeHead(401).end('Log in');
    if (url === '/moved') return response.writeHead(307, { Location: '/mcp' }).end();
    const message = method === 'POST' ? await json(request) : undefined;
    const sessionId = headers['mcp-session-id'];
    seen.push({ method: message?.method ?? method, id: message?.id, sessionId });
    if (await control.intercept?.(message, response)) return;
    latest = response;
    sendOddInteger(response);
    if (url === '/modern') return serveModern(request, response, message);
    if (url.startsWith('/sse')) return serveSse(request, response, message);
    if (sessionId && !sessions.has(sessionId)) return response.writeHead(404).end('No such session');
    const transport =
      sessions.get(sessionId) ??
      (await connect(
        new StreamableHTTPServerTransport({
          sessionIdGenerator: url === '/stateless' ? undefined : randomUUID,
          ...(url === '/resumable' && { eventStore: eventsInMemory(), retryInterval: 50 }),
          enableJsonResponse: url === '/json',
          onsessioninitialized: (id) => sessions.set(id, transport),
          onsessionclosed: (id) => sessions.delete(id),
        }),
      ));
    if (url === '/stateless') response.once('close', () => transport.close());
    await transport.handleRequest(request, response, message);
  });
  return { ...(await onLoopback(server)), issues, cancelled, seen, sessions, control };
}

/** A request handler on SDK 2 that speaks only 2026-07-28. `register` adds the tools. */
export function modernHandler(register, optionsOf = () => ({})) {
  const create = () => {
    const options = optionsOf();
    const mcp = new ModernServer({ name: 'tracker', version: '2' }, options);
    register(mcp, options);
    return mcp;
  };
  return toNodeHandler(createMcpHandler(create, { legacy: 'reject' }));
}

export const mcpAction = (target, tool, given) => ({
  actionType: 'mcp',
  actionPayload: { target, tool, arguments: given },
});
