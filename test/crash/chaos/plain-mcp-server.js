// The same tools as one would first write them for MCP: each call is forwarded to the shop.
// usage: node plain-mcp-server.js SHOP_ORIGIN TIMEOUT_MS KINDS_AS_JSON

import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { z } from 'zod';

const [shop, timeoutMs, kinds] = process.argv.slice(2);
const server = new McpServer({ name: 'plain', version: '1' });

for (const { name, target, hasBusinessKey } of JSON.parse(kinds))
  server.registerTool(`capability_${name}`, { inputSchema: { ref: z.string() } }, async ({ ref }) => {
    const response = await fetch(`${shop}/orders`, {
      method: 'POST',
      // Where the target takes a key and the input has one, a careful author sends it.
      headers: target === 'keyed' && hasBusinessKey ? { 'Idempotency-Key': ref } : {},
      body: JSON.stringify({ ref }),
      signal: AbortSignal.timeout(Number(timeoutMs)),
    });
    return { isError: !response.ok, content: [{ type: 'text', text: await response.text() }] };
  });

await server.connect(new StdioServerTransport());
