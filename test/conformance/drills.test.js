import { chmodSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { onEveryProvider } from '../support/setups.js';

/** On Kubernetes, each drill starts several pods. */
const DRILLS_WITHIN_MS = 540_000;

onEveryProvider((stack) => {
  test(
    'all thirteen drills pass, and leave nothing in the installation or beside it',
    async () => {
      const TMPDIR = join(stack().folder, 'scratch');
      mkdirSync(TMPDIR);
      chmodSync(TMPDIR, 0o777);
      const { code, stdout } = await stack().cli(['drill', '--json'], {
        env: { TMPDIR, HOME: TMPDIR },
        timeout: DRILLS_WITHIN_MS,
      });
      const results = JSON.parse(stdout);
      expect([results.filter(({ passed }) => !passed), results.length, code]).toEqual([[], 13, 0]);
      expect([
        readdirSync(TMPDIR).filter((name) => name.includes('writ')),
        await stack().client.list(),
      ]).toEqual([[], []]);
    },
    DRILLS_WITHIN_MS + 60_000,
  );
});
