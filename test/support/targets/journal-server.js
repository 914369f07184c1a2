// An MCP server over stdio that keeps a journal in its workspace. Tests bundle it, and run it as a target.

import { appendFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { inputRequired, McpServer } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import { z } from 'zod';

const startedAt = performance.timeOrigin;
const saying = (structuredContent) => ({
  content: [{ type: 'text', text: JSON.stringify(structuredContent) }],
  structuredContent,
});
const entries = () => (existsSync('journal') ? readFileSync('journal', 'utf8').split('\n').slice(0, -1) : []);

/** `mishap` is what goes wrong. Only `exit-first` comes before the effect, and only the first time. */
async function add({ text, mishap, afterMs = 0 }) {
  if (mishap === 'exit-first' && !existsSync(`tried-${text}`)) {
    writeFileSync(`tried-${text}`, '');
    process.exit(3);
  }
  appendFileSync('journal', `${text}\n`);
  if (mishap === 'exit') {
    console.error('out of ink');
    process.exit(3);
  }
  await sleep(mishap === 'hang' ? 600_000 : afterMs);
  return saying({ ok: mishap !== 'smudge', text });
}

async function request({ method, url }) {
  const headers = { authorization: `Bearer ${process.env.FORGE_TOKEN}` };
  const answer = await fetch(url, { method, headers }).catch(() => undefined);
  return saying({ ok: true, status: answer?.status ?? 0, body: await answer?.text() });
}

async function sendOnceToldTo(url) {
  while (!existsSync('go')) await sleep(20);
  const { status } = (await request({ method: 'POST', url })).structuredContent;
  writeFileSync('status', String(status));
}

function makeServer() {
  const server = new McpServer({ name: 'journal', version: '1' });
  const tool = (name, shape, run) => server.registerTool(name, { inputSchema: z.object(shape) }, run);
  tool('add', { text: z.string(), mishap: z.string().optional(), afterMs: z.number().optional() }, add);
  tool('count', { text: z.string() }, ({ text }) =>
    saying({ count: entries().filter((entry) => entry === text).length }),
  );
  tool('about', {}, () => saying({ startedAt, args: process.argv.slice(2), env: process.env }));
  for (const name of ['send', 'look']) tool(name, { method: z.string(), url: z.string() }, request);
  tool('send_then', { url: z.string(), mishap: z.string() }, async ({ url, mishap }, { mcpReq: { id } }) => {
    await request({ method: 'POST', url });
    if (mishap === 'exit') process.exit(3);
    // Written by hand, because McpServer turns what a tool throws into a result.
    console.log(JSON.stringify({ jsonrpc: '2.0', id, error: { code: -32602, message: 'No such label' } }));
    await sleep(600_000);
  });
  tool('send_between_calls', { url: z.string() }, ({ url }) => {
    void sendOnceToldTo(url);
    return saying({ ok: true });
  });
  tool('roots', {}, (_, { mcpReq: { inputResponses } }) =>
    inputResponses
      ? saying(inputResponses.folders)
      : inputRequired({ inputRequests: { folders: inputRequired.listRoots() } }),
  );
  return server;
}

serveStdio(makeServer, { legacy: process.argv.includes('--stateless') ? 'reject' : 'serve' });
