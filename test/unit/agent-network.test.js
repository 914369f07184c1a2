import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Network } from '../../dist/guest/network/network.js';
import { Session } from '../../dist/guest/protocol/session.js';
import { AgentNetworks } from '../../dist/sandboxes/agent/network.js';
import { reservePort } from '../support/ports.js';

/** Both sides of the network, in this process. Its sockets belong to the process named `mine` in the sandbox `owner`. */
function setUp({ owner = 'box' } = {}) {
  const links = new Map();
  const agents = new Map();
  const agentOf = (id) => {
    const pidsOf = (prefix) => (id === owner && prefix === 'mine' ? [process.pid] : []);
    if (!agents.has(id)) agents.set(id, new Network({ pidsOf, asWorkload: (_pid, read) => read() }));
    return agents.get(id);
  };
  const link = (id) => {
    const [up, down] = [new PassThrough(), new PassThrough()];
    const worker = new Session({
      side: 'worker',
      transport: down,
      onStream: (one) => networks.serve(id, one),
    });
    const serve = (stream) =>
      agentOf(id)
        .serve(stream.request, stream, agent)
        .catch((error) => stream.destroy(error));
    const agent = new Session({ side: 'agent', transport: up, onStream: serve });
    up.on('data', (chunk) => worker.receive(chunk));
    down.on('data', (chunk) => agent.receive(chunk));
    const cut = () => [worker, agent].map((session) => session.close(new Error('cut')));
    return { worker, agent, up, cut };
  };
  const networks = new AgentNetworks(
    async (id) => {
      if (links.get(id)?.worker.isClosed !== false) links.set(id, link(id));
      return links.get(id).worker;
    },
    () => undefined,
  );
  return { networks, linkTo: (id = 'box') => links.get(id) };
}

/** Joins with a handler that answers each connection with its own `name`, unless `more` says otherwise. */
async function join(networks, proxyPort, name, more) {
  const dropped = [];
  const listener = await networks.join('box', {
    proxyPort,
    endpoints: () => [],
    acceptAsProxy: (stream) => stream.end(name).resume(),
    onDropped: (destination) => dropped.push(destination),
    ...more,
  });
  onTestFinished(() => listener.close());
  return { ...listener, dropped };
}

/** What a client gets: the whole answer, or the error's code. */
const ask = (port, host = '127.0.0.1') => text(connect(port, host)).catch((error) => error.code);

test('an endpoint is bound while its action has it, and a port of the workload stays its own', async () => {
  const { networks } = setUp();
  const [proxyPort, port] = [await reservePort(), await reservePort()];
  const own = createServer((socket) => socket.end('own')).listen(port, '127.128.9.1');
  onTestFinished(() => own.close());
  const endpoints = [{ address: '127.128.9.1', port }];
  const joined = await join(networks, proxyPort, 'proxy', {
    endpoints: () => endpoints,
    acceptDirect: (stream, { address }) => stream.end(address).resume(),
  });
  const askAll = () => Promise.all([ask(proxyPort), ask(port, '127.128.9.1'), ask(port, '127.128.9.2')]);
  expect(await askAll()).toEqual(['proxy', 'own', 'ECONNREFUSED']);
  endpoints.push({ address: '127.128.9.2', port });
  await joined.refresh();
  expect(await askAll()).toEqual(['proxy', 'own', '127.128.9.2']);
  await joined.close();
  expect(await askAll()).toEqual(['ECONNREFUSED', 'own', 'ECONNREFUSED']);
});

test('a port that is taken, and one where nothing listens, give their usual errors', async () => {
  const { networks } = setUp();
  const port = await reservePort();
  await expect(networks.dial('box', port)).rejects.toMatchObject({ code: 'ECONNREFUSED' });
  const listener = await networks.listen('box', port, (stream) => stream.pipe(stream));
  onTestFinished(() => listener.close());
  expect(await text((await networks.dial('box', port)).end('half closed'))).toBe('half closed');
  await expect(networks.listen('box', port, () => {})).rejects.toMatchObject({ code: 'EADDRINUSE' });
  await expect(join(networks, port)).rejects.toMatchObject({ code: 'EADDRINUSE' });
});

test.each(['box', 'probe'])(
  'a connection goes only to the action whose process in %s has it open',
  async (owner) => {
    const { networks } = setUp({ owner });
    const port = await reservePort();
    await join(networks, port, 'other', { processes: { sandboxId: owner, namePrefix: 'other' } });
    expect(await ask(port)).toBe('ECONNRESET');
    await join(networks, port, 'mine', { processes: { sandboxId: owner, namePrefix: 'mine' } });
    expect(await ask(port)).toBe('mine');
  },
);

test('when the stream to the agent breaks, half an answer is an error, and the worker listens again', async () => {
  const { networks, linkTo } = setUp();
  const port = await reservePort();
  const answers = [(stream) => stream.write('half'), (stream) => stream.end('whole').resume()];
  await join(networks, port, '', { acceptAsProxy: (stream) => answers.shift()(stream) });
  const client = connect(port, '127.0.0.1');
  await once(client, 'data');
  linkTo().cut();
  expect((await once(client, 'error'))[0].code).toBe('ECONNRESET');
  await expect.poll(() => ask(port)).toBe('whole');
});

test('half a request from a client that was reset is an error for the worker', async () => {
  const { networks } = setUp();
  const port = await reservePort();
  const streams = [];
  await join(networks, port, '', { acceptAsProxy: (stream) => streams.push(stream) });
  const socket = connect(port, '127.0.0.1');
  socket.write('half');
  const stream = await vi.waitUntil(() => streams[0], 30_000);
  await once(stream, 'data');
  socket.resetAndDestroy();
  await expect(text(stream)).rejects.toMatchObject({ code: 'ECONNRESET' });
});

test('when the worker is gone without a word, clients are reset and then refused, and lost bytes are reported', async () => {
  const { networks, linkTo } = setUp();
  const port = await reservePort();
  const { dropped } = await join(networks, port, 'back');
  const unheard = linkTo().up.removeAllListeners('data');
  let sent = '';
  unheard.on('data', (chunk) => {
    sent += chunk.toString('latin1');
  });
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  const waiting = ask(port);
  connect(port, '127.0.0.1')
    .on('error', () => {})
    .end('hasty');
  // The frame that follows the data is the end of that stream.
  while (!/hasty\n./s.test(sent)) await once(unheard, 'data');
  vi.runOnlyPendingTimers();
  vi.useRealTimers();
  expect([await waiting, await ask(port)]).toEqual(['ECONNRESET', 'ECONNREFUSED']);
  linkTo().cut();
  await expect.poll(() => ask(port)).toBe('back');
  expect(dropped).toEqual([{ address: '127.0.0.1', port }]);
});

test("an agent's malformed events, and those for another sandbox's listener, reach no handler", async () => {
  const { networks, linkTo } = setUp();
  const port = await reservePort();
  const acceptAsProxy = vi.fn();
  const answerQuery = vi.fn();
  const { dropped } = await join(networks, port, '', { acceptAsProxy, answerQuery });
  await networks.dial('rival', await reservePort()).catch(() => {});
  const lies = [
    ['rival', { type: 'connection', listener: 1, connection: 1 }],
    ['box', { type: 'connection', listener: 2, connection: 1 }],
    [
      'box',
      { type: 'connection', listener: 1, connection: 1, destination: { address: 'shop.test', port: 1 } },
    ],
    ['box', { type: 'query', listener: 1, message: 'x'.repeat(100_000) }],
    ['box', { type: 'unheard of' }],
  ];
  for (const [id, event] of lies) await expect(linkTo(id).agent.call(event)).rejects.toThrow();
  await linkTo().agent.call({ type: 'dropped', listener: 1, destination: { address: '127.0.0.2', port } });
  expect([acceptAsProxy.mock.calls, answerQuery.mock.calls, dropped]).toEqual([[], [], []]);
});
