import { randomUUID } from 'node:crypto';
import http from 'node:http';
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { createServer } from '@modelcontextprotocol/server-everything/dist/server/index.js';
import { onLoopback } from '../network/sites.js';

/** Serves a new MCP server for each session, on loopback. `make` gets a function that drops the latest connection. */
export async function serveSessions(make) {
  const sessions = new Map();
  let latest;
  const server = http.createServer(async (request, response) => {
    if (request.method === 'POST') latest = response;
    let transport = sessions.get(request.headers['mcp-session-id']);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
        onsessionclosed: (id) => sessions.delete(id),
      });
      await make(() => latest.destroy()).connect(transport);
    }
    await transport.handleRequest(request, response);
  });
  return onLoopback(server);
}

/** The official reference server. Its own HTTP entry point would listen on every address. */
export const startEverything = () => serveSessions(() => createServer().server);

const PAGE = 3;
const titled = {
  type: 'object',
  properties: {
    title: { type: 'string' },
    queue: { $ref: '#/$defs/queue' },
    mishap: { type: 'string' },
  },
  required: ['title'],
  $defs: { queue: { type: 'string', default: 'inbox' } },
};
const numbered = { type: 'object', properties: { number: { type: 'integer' } }, required: ['number'] };
const said = (value) => ({
  content: [{ type: 'text', text: JSON.stringify(value) }],
  structuredContent: value,
});

/** A help desk whose `tools` a test may edit. It lists them three to a page, and keeps each call in `calls`. */
export async function startHelpDesk() {
  const tools = [
    { name: 'open', description: 'Opens a ticket.', inputSchema: titled, outputSchema: numbered },
    { name: 'close', inputSchema: titled },
    { name: 'count', inputSchema: titled },
    { name: 'peek', inputSchema: titled, annotations: { readOnlyHint: true } },
    { name: 'export', inputSchema: { type: 'object', properties: { size: { type: 'integer' } } } },
    { name: 'notes.add', inputSchema: titled },
    { name: 'notes/add', inputSchema: titled },
    { name: `a${'_very'.repeat(20)}_long_name`, inputSchema: titled },
    { name: 'broken', inputSchema: { type: 'string' } },
  ];
  const calls = [];
  const callsOf = (tool, title) =>
    calls.filter((call) => call.name === tool && call.arguments.title === title);
  const listener = await serveSessions((drop) => {
    const server = new Server({ name: 'desk', version: '1' }, { capabilities: { tools: {} } });
    server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
      const start = Number(params?.cursor ?? 0);
      const end = start + PAGE;
      return { tools: tools.slice(start, end), nextCursor: end < tools.length ? String(end) : undefined };
    });
    server.setRequestHandler(CallToolRequestSchema, async ({ params }) => {
      const { title, mishap, size } = params.arguments;
      calls.push(params);
      if (mishap === 'drop') drop();
      if (mishap === 'slow') await new Promise((resolve) => setTimeout(resolve, 1500));
      if (mishap === 'fail') return { isError: true, content: [{ type: 'text', text: 'No such ticket' }] };
      if (params.name === 'export') return { content: [{ type: 'text', text: 'é'.repeat(size) }] };
      return said({ number: callsOf('open', title).length });
    });
    return server;
  });
  return { ...listener, tools, calls, callsOf };
}
