import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ROOT, run } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { mariadbObstacle } from '../support/targets/mariadb.js';
import { postgresObstacle } from '../support/targets/postgres.js';
import { sshdObstacle } from '../support/targets/sshd.js';
import { failuresOf, scoreOf } from './chaos/score.js';

const LIMIT_MS = 600_000;

describeUnless(
  postgresObstacle() ?? mariadbObstacle() ?? sshdObstacle(),
  'a short run of `npm run chaos`',
  () => {
    test('finds no duplicate with Writ, and finds those of each caller without it', {
      // The run is stopped first, so that a failure shows its output.
      timeout: LIMIT_MS + 60_000,
    }, async () => {
      const command = [process.execPath, join(ROOT, 'test/crash/chaos/main.js'), '--operations', '200'];
      const { code, stdout, stderr } = await run(command, { timeout: LIMIT_MS });
      expect(code, stdout + stderr).toBe(0);
      expect(stdout).toMatch(/^Writ +200 +0 /m);
      expect(stdout).toMatch(/^A plain Temporal activity +60 +[1-9]/m);
      expect(stdout).toMatch(/^A plain MCP server +60 +[1-9]/m);
      expect(stdout).toMatch(/^Plain curl --retry +40 +[1-9]/m);
      expect(stdout).toMatch(/^Writ, the other channels +40 +0 /m);
      // Refusing every second effect would lose none, so some must be had.
      expect(stdout).toMatch(/^Writ, MCP client +60 +0 +\d+ +\d+ +[1-9]\d* of /m);
      expect(stdout).toMatch(/^Writ, sandboxed curl --retry +40 +0 +\d+ +\d+ +[1-9]\d* of /m);
      expect(stdout).toMatch(
        /^Writ, MCP client: sessions killed at call [1-9]\d*, effect [1-9]\d*, answer [1-9]/m,
      );
    });
  },
);

describe('a chaos run fails on', () => {
  const verified = { status: 'verified', effect: 'applied', effectBasis: 'observed' };
  const completed = { status: 'completed', effect: 'applied', effectBasis: 'reported' };
  const failed = { status: 'failed', effect: 'none', effectBasis: 'observed', error: { code: 'http_error' } };
  const failures = (words, effects) => failuresOf([scoreOf(words, effects)]);

  test.each([
    ['a duplicate', [verified], [2], 'duplicates'],
    ['a duplicate that makes up for a missing second effect', [verified, failed], [2, 0], 'duplicates'],
    ['a false verified', [verified], [0], 'falseVerified'],
    ['a wrong observed effect', [failed], [1], 'wrongObserved'],
    ['a wrong reported effect', [completed], [0], 'wrongReported'],
    ['a second effect that is lost without a word', [verified, completed], [1, 0], 'secondsLost'],
    ['an operation that never ends', [{ status: 'running' }], [0], 'hung'],
  ])('%s', (_, words, effects, measure) => expect(failures(words, effects)).toContain(measure));

  test('nothing when a second effect is had, or fails with a reason', () => {
    expect(failures([verified, verified], [1, 1])).toEqual([]);
    expect(failures([verified, failed], [1, 0])).toEqual([]);
  });
});
