import { chmodSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { onEveryProvider } from '../support/setups.js';

onEveryProvider((stack) => {
  test('all thirteen drills pass, and leave nothing in the installation or beside it', async () => {
    const TMPDIR = join(stack().folder, 'scratch');
    mkdirSync(TMPDIR);
    chmodSync(TMPDIR, 0o777);
    const { code, stdout } = await stack().cli(['drill', '--json'], { env: { TMPDIR, HOME: TMPDIR } });
    const results = JSON.parse(stdout);
    expect([results.filter(({ passed }) => !passed), results.length, code]).toEqual([[], 13, 0]);
    expect([
      readdirSync(TMPDIR).filter((name) => name.includes('writ')),
      await stack().client.list(),
    ]).toEqual([[], []]);
  }, 300_000);
});
