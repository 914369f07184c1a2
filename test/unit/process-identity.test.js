import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { peerUid } from '../../dist/local/tcp-table.js';
import { isRunning } from '../../dist/stores/process-identity.js';

test.each(['linux', 'darwin'])(
  'on %s, a pid that another program has now is not taken for ours',
  async (platform) => {
    const original = Object.getOwnPropertyDescriptor(process, 'platform');
    const child = spawn(process.execPath, [
      '-e',
      'console.log(); process.stdin.resume()',
      'worker-main.js',
      '/my home',
    ]);
    await once(child.stdout, 'data');
    Object.defineProperty(process, 'platform', { value: platform });
    onTestFinished(() => {
      Object.defineProperty(process, 'platform', original);
      child.kill();
    });
    expect(isRunning(child.pid, 'worker-main.js\0/my home\0')).toBe(true);
    expect(isRunning(child.pid, 'worker-main.js\0/my ho\0')).toBe(false);
    expect(isRunning(child.pid, 'keeper-main.js\0/my home\0')).toBe(false);
    child.kill();
    await once(child, 'close');
    expect(isRunning(child.pid, 'worker-main.js\0/my home\0')).toBe(false);
  },
);

test.each(['127.0.0.1', '::ffff:127.0.0.1'])(
  "a connection to %s is its user's until that end closes",
  async (host) => {
    const server = createServer({ allowHalfOpen: true }).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const client = connect(server.address().port, host);
    const [socket] = await once(server, 'connection');
    onTestFinished(() => {
      socket.destroy();
      server.close();
    });
    expect(peerUid(socket)).toBe(process.getuid());
    client.destroy();
    await once(socket.resume(), 'end');
    expect(peerUid(socket)).toBeUndefined();
  },
);
