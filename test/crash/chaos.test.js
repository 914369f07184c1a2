import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, run } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { postgresObstacle } from '../support/targets/postgres.js';

const LIMIT_MS = 600_000;

describeUnless(postgresObstacle(), 'a short run of `npm run chaos`', () => {
  test('finds no duplicate of Writ, and so can find those of a plain activity', {
    timeout: LIMIT_MS,
  }, async () => {
    const command = [process.execPath, join(ROOT, 'test/crash/chaos/main.js'), '--operations', '200'];
    const { code, stdout, stderr } = await run(command, { timeout: LIMIT_MS });
    expect(code, stdout + stderr).toBe(0);
    expect(stdout).toMatch(/^Writ +200 +0 /m);
    expect(stdout).toMatch(/^A plain Temporal activity +200 +[1-9]/m);
  });
});
