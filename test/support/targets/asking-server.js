// An MCP server over stdio that sends requests of its own. Tests bundle it, and run it in a sandbox.

import { existsSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { ResultSchema } from '@modelcontextprotocol/sdk/types.js';

const server = new McpServer({ name: 'asking', version: '1' });
const saying = (text) => ({ content: [{ type: 'text', text }] });
const ask = (method) =>
  server.server.request({ method }, ResultSchema).then(
    () => 'answered',
    ({ code }) => String(code),
  );

server.registerTool('ask', {}, async () => {
  const answers = [];
  for (const method of ['ping', 'sampling/createMessage', 'roots/list'])
    answers.push(`${method}: ${await ask(method)}`);
  return saying(answers.join('; '));
});

async function pingOnceToldTo() {
  while (!existsSync('go')) await sleep(20);
  const answer = ask('ping');
  writeFileSync('pinged', '');
  return answer;
}
let pong;
server.registerTool('ping_later', {}, () => {
  pong = pingOnceToldTo();
  return saying('later');
});
server.registerTool('await_pong', {}, async () => saying(await pong));

await server.connect(new StdioServerTransport());
