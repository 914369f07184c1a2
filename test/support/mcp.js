import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { onTestFinished } from 'vitest';
import { ROOT } from './processes.js';

/** The official client. `call` gives a tool's structured content, with its first text as `shown`. */
export async function sessionOver(transport, name = 'test') {
  const client = new Client({ name, version: '1' });
  await client.connect(transport);
  const call = async (tool, given, options) => {
    const { content, isError, structuredContent } = await client.callTool(
      { name: tool, arguments: given },
      undefined,
      options,
    );
    return { isError, content, shown: content[0].text, ...structuredContent };
  };
  return { client, call };
}

/** A session with `writ mcp`, which ends with the test. `kill` ends it as a crash would. */
export async function mcpSession(stack, ...flags) {
  const args = [join(ROOT, 'dist/cli/main.js'), 'mcp', ...flags];
  const transport = new StdioClientTransport({ command: process.execPath, args, env: stack.env });
  const session = await sessionOver(transport);
  onTestFinished(() => session.client.close());
  return { ...session, kill: () => process.kill(transport.pid, 'SIGKILL') };
}
