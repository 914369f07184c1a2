import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { isFree } from '../../dist/local/ports.js';

/** Takes a lock that all test processes see, and that the kernel drops when this process ends. */
function tryLock(name) {
  const abstractSocket = createServer().listen(`\0writ-test-${name}`).unref();
  return once(abstractSocket, 'listening').then(
    () => true,
    () => false,
  );
}

/**
 * A loopback port that stays this test file's own, also before its server starts and while the server is down.
 * Stacks choose their ports from 20000 up.
 */
export async function reservePort() {
  for (;;) {
    const port = randomInt(12_000, 20_000);
    if ((await tryLock(`port-${port}`)) && (await isFree(port))) return port;
  }
}
