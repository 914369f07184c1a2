import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { run } from '../support/processes.js';

const LIVENESS = new URL('../../dist/local/liveness.js', import.meta.url);

// In a new process, because only a process's first request meets the fault in Node 20's fetch.
test.each([
  ['is closed at once', (socket) => socket.destroy()],
  ['stays silent', () => {}],
  ['stops in the body', (socket) => socket.write('HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{')],
])('a health probe fails when its connection %s', async (_, answer) => {
  const server = createServer((socket) => answer(socket.on('error', () => {}))).listen(0, '127.0.0.1');
  onTestFinished(() => server.close());
  await once(server, 'listening');
  const plan = { config: { gateway: {} }, ports: { gateway: server.address().port } };
  const program = `
    const { fetchHealth } = await import('${LIVENESS}');
    await fetchHealth(${JSON.stringify(plan)}, 500).catch(() => console.log('failed'));`;
  expect(await run([process.execPath, '--input-type=module', '-e', program])).toMatchObject({
    code: 0,
    stdout: 'failed\n',
  });
});
