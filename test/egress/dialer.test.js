import { createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { Dialer } from '../../dist/egress/dialer.js';
import { onLoopback } from '../support/network/sites.js';

test("a server's greeting is kept when it arrives together with the company proxy's answer", async () => {
  const proxy = await onLoopback(
    createServer((socket) =>
      socket.once('data', () => socket.end('HTTP/1.1 200 OK\r\n\r\nSSH-2.0-test\r\n')),
    ),
  );
  onTestFinished(proxy.stop);
  const dialer = new Dialer({ proxyHeaders: async () => ({}), track() {} });
  const hop = { addresses: ['127.0.0.1'], port: proxy.port, proxy: new URL(`http://${proxy.address}`) };
  expect(await text(await dialer.connect(new URL('tcp://remote.test:22'), hop))).toBe('SSH-2.0-test\r\n');
});
