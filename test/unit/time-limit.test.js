import { join } from 'node:path';
import { expect, test } from 'vitest';
import { mustRun, ROOT } from '../support/processes.js';

test('a time limit still fires after a garbage collection', async () => {
  const script = `
    import { timeLimit } from ${JSON.stringify(join(ROOT, 'dist/channels/common/time-limit.js'))};
    const limit = timeLimit(200, new AbortController().signal);
    setImmediate(gc);
    setTimeout(() => console.log(limit.aborted), 400);`;
  expect(await mustRun([process.execPath, '--expose-gc', '--input-type=module', '-e', script])).toBe(
    'true\n',
  );
});
