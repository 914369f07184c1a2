// An MCP server whose one tool places an order at the shop.

import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { z } from 'zod';

export function orderServer(origin) {
  const server = new McpServer({ name: 'orders', version: '1' });
  server.registerTool('order', { inputSchema: { ref: z.string() } }, async (order) => {
    const response = await fetch(`${origin}/orders`, { method: 'POST', body: JSON.stringify(order) });
    return { isError: !response.ok, content: [{ type: 'text', text: await response.text() }] };
  });
  return server;
}
