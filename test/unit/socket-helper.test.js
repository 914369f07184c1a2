import { join } from 'node:path';
import { expect, test } from 'vitest';
import { isRunning } from '../../dist/stores/process-identity.js';
import { ROOT, run } from '../support/processes.js';

const HELPER = join(ROOT, 'dist/sandboxes/bubblewrap/socket-main.cjs');

test('the socket helper exits, and frees its ports, if the worker dies before it has taken them', async () => {
  // This worker blocks, so that it never acknowledges the first socket.
  const worker = `
    const helper = require('child_process').fork(process.argv[1], ['bind', 'tcp:127.0.0.1:0', 'udp:127.0.0.1:0'],
      { execArgv: [], stdio: ['ignore', 'ignore', 'ignore', 'ipc'] });
    console.log(String(helper.pid));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2000);
    process.kill(process.pid, 'SIGKILL');`;
  const pid = Number((await run([process.execPath, '-e', worker, HELPER])).stdout);
  expect(pid).toBeGreaterThan(0);
  await expect.poll(() => isRunning(pid, HELPER)).toBe(false);
});
