import { randomUUID } from 'node:crypto';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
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

/** An issue tracker on the official SDK's server. It streams its answers at /mcp, and gives plain JSON at /json. */
export async function startTracker(token) {
  const [issues, cancelled, sessions] = [[], [], new Map()];
  let latest;
  const tools = {
    create_issue: [
      { title: z.string(), mishap: z.enum(['drop', 'fail', 'hang', 'garble']).optional() },
      async ({ title, mishap }, { signal }) => {
        issues.push(title);
        signal.addEventListener('abort', () => cancelled.push(title));
        if (mishap === 'drop') latest.destroy();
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

  const server = http.createServer(async (request, response) => {
    if (request.headers.authorization !== `Bearer ${token}`) return response.writeHead(401).end('Log in');
    if (request.url === '/moved') return response.writeHead(307, { Location: '/mcp' }).end();
    latest = response;
    sendOddInteger(response);
    let transport = sessions.get(request.headers['mcp-session-id']);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        enableJsonResponse: request.url === '/json',
        onsessioninitialized: (id) => sessions.set(id, transport),
        onsessionclosed: (id) => sessions.delete(id),
      });
      const mcp = new McpServer({ name: 'tracker', version: '1' });
      for (const [name, [inputSchema, run]] of Object.entries(tools))
        mcp.registerTool(name, { inputSchema }, run);
      await mcp.connect(transport);
    }
    await transport.handleRequest(request, response);
  });
  return { ...(await onLoopback(server)), issues, cancelled, sessions };
}

export const mcpAction = (target, tool, given) => ({
  actionType: 'mcp',
  actionPayload: { target, tool, arguments: given },
});
