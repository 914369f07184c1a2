import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ROOT } from '../test/support/processes.js';
import { startEverything } from '../test/support/targets/tool-servers.js';
import { byTurns, median, ratio, timed } from './measure.js';

const FLOORS_ALLOWED = 1.5;

async function connected(transport) {
  const client = new Client({ name: 'bench', version: '1' });
  await client.connect(transport);
  await client.listTools();
  return client;
}

/** The reference server's `echo`, called by the official client through `writ mcp` and directly. It counts as a write. */
export async function tools({ peers, startStack }) {
  const server = await startEverything();
  const modules = join(ROOT, 'node_modules');
  const program = join(modules, '@modelcontextprotocol/server-everything/dist/index.js');
  const stack = await startStack({
    sandbox: { provider: 'bubblewrap', bubblewrap: { expose: [modules] } },
    targets: {
      remote: { mcp: 'http://everything.test/mcp', connectTo: server.address },
      local: { mcp: { argv: ['node', program] } },
      // With a network, each call also gets a proxy.
      online: { mcp: { argv: ['node', program], allow: ['site'] } },
      site: { origin: 'http://site.test', connectTo: server.address },
    },
  });
  const overStdio = (args, env) =>
    connected(new StdioClientTransport({ command: process.execPath, args, env }));
  const writ = await overStdio(
    [join(ROOT, 'dist/cli/main.js'), 'mcp', '--tools', 'remote', '--tools', 'local', '--tools', 'online'],
    stack.env,
  );
  const direct = await connected(new StreamableHTTPClientTransport(new URL(`http://${server.address}/mcp`)));
  const directLocal = await overStdio([program]);
  let calls = 0;
  const timeOf = (client, name) => async () => {
    const message = `call ${++calls}`;
    let result;
    const tookMs = await timed(async () => {
      result = await client.callTool({ name, arguments: { message } });
    });
    if (result.content[0].text !== `Echo: ${message}`) throw new Error(JSON.stringify(result));
    if (client === writ) await stack.released(result._meta['writ/observation'].operationId);
    return tookMs;
  };
  try {
    const times = await byTurns(
      {
        remote: timeOf(writ, 'remote_echo'),
        directRemote: timeOf(direct, 'echo'),
        local: timeOf(writ, 'local_echo'),
        online: timeOf(writ, 'online_echo'),
        directLocal: timeOf(directLocal, 'echo'),
        floor: () => timed(peers.floor),
      },
      { rounds: 100, warmUps: 100 },
    );
    const row = (name, ours, theirs) =>
      ratio(name, median(times[ours]) - median(times[theirs]), median(times.floor), 'ms', {
        atMost: FLOORS_ALLOWED,
      });
    return [
      row('What Writ adds to a warm call of an HTTP MCP tool, against the floor', 'remote', 'directRemote'),
      row('The same for a stdio tool, in its sandbox', 'local', 'directLocal'),
      row('The same for a stdio tool with `allow`', 'online', 'directLocal'),
    ];
  } finally {
    await Promise.all([writ.close(), direct.close(), directLocal.close()]);
    for (const id of ['mcp.local', 'mcp.online']) await stack.cli(['env', 'destroy', id]);
    await server.stop();
  }
}
