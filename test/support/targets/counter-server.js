// An MCP server over stdio, on the official SDK. Tests bundle it, and run it in a sandbox.

import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { z } from 'zod';

let count = 0;
const server = new McpServer({ name: 'counter', version: '1' });
server.registerTool('count', { inputSchema: { afterMs: z.number().default(0) } }, async ({ afterMs }) => {
  appendFileSync('calls', 'x');
  await sleep(afterMs);
  return { content: [{ type: 'text', text: String(++count) }] };
});
server.registerTool('crash', {}, () => process.exit(3));
console.log('A line that is no message');
await server.connect(new StdioServerTransport());
