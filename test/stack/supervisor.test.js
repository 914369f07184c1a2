import { appendFileSync, existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { locateHome } from '../../dist/config/home.js';
import { startStack } from '../../dist/local/stack.js';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { eventually, processesWith, run, uniqueSeconds } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { smallDiskObstacle } from '../support/small-disk.js';
import { Stack, shell } from '../support/stack.js';

const logOf = (stack, name) => join(stack.home, `logs/${name}.log`);

describeUnless(smallDiskObstacle, 'a running stack', () => {
  const stack = useStack(() => ({ diskMb: 512, config: { sandbox: { reserveDiskMb: 16 } } }));
  const small = { resourceBudget: { diskMb: 16 } };

  test('a worker that hangs is replaced, and its command ends once', async () => {
    const seconds = uniqueSeconds(600);
    const id = await stack().begin(`sleep ${seconds} & sleep 0.2; echo once; wait`, small);
    const { worker } = (await stack().refresh()).pids;
    process.kill(worker, 'SIGSTOP');
    process.kill(processesWith(seconds).at(-1), 'SIGKILL');
    await stack().replaced('worker', worker, 120_000);
    expect(await stack().client.wait(id)).toMatchObject({
      status: 'completed',
      result: { stdout: { text: 'once\n' } },
    });
    expect(readFileSync(logOf(stack(), 'keeper'), 'utf8')).toContain('does not answer /healthz');
  });

  test('a full log is rotated, three old ones are kept, and the process writes on', async () => {
    const log = logOf(stack(), 'worker');
    for (const round of [1, 2, 3, 4]) {
      appendFileSync(log, `round ${round}\n`.repeat(1_400_000));
      await eventually('the rotation', () => statSync(log).size < 1_000_000);
    }
    const rounds = [1, 2, 3].map((age) => /round \d/.exec(readFileSync(`${log}.${age}`, 'utf8'))[0]);
    expect([rounds, existsSync(`${log}.4`)]).toEqual([['round 4', 'round 3', 'round 2'], false]);
    await stack().execute(shell('true', { ...small, operationId: 'after-rotation' }));
    expect(readFileSync(log, 'utf8')).toMatch(/^\{.*after-rotation/s);
  });

  test('processes that die on a full disk come back when there is room', async () => {
    const { pids } = await stack().refresh();
    // A log that ends with its block needs a new one for its next line.
    const log = logOf(stack(), 'keeper');
    appendFileSync(log, '\n'.repeat(4096 - (statSync(log).size % 4096)));
    stack().disk.fill();
    for (const name of ['worker', 'temporal']) process.kill(pids[name], 'SIGKILL');
    expect(await stack().cli(['up'])).toMatchObject({
      code: 125,
      stderr: expect.stringContaining('Free some disk'),
    });
    await sleep(4000);
    stack().disk.free();
    await eventually(
      'readiness',
      () =>
        fetch(`${stack().status.url}/readyz`).then(
          ({ ok }) => ok,
          () => false,
        ),
      120_000,
    );
    expect(await stack().execute(shell('true', small))).toMatchObject({ status: 'completed' });
    const now = (await stack().refresh()).pids;
    expect(now.keeper).toBe(pids.keeper);
    await eventually('the release', () => stack().sandboxes().length === 0);
    expect(processesWith(stack().home).sort()).toEqual(Object.values(now).sort());
  });

  test('a process that cannot log its fatal error still ends, and logs again when there is room', async () => {
    const log = join(stack().home, 'fatal.log');
    const program = `
      import { rmSync } from 'node:fs';
      const log = (await import('${new URL('../../dist/workers/log.js', import.meta.url)}')).openLog();
      log.warn('dropped');
      await new Promise((resolve) => setTimeout(resolve));
      if (process.argv[1]) rmSync(process.argv[1]);
      throw new Error('the cause');`;
    const fail = (...args) =>
      run([
        'sh',
        '-c',
        'exec "$@" >> "$0"',
        log,
        process.execPath,
        '--input-type=module',
        '-e',
        program,
        ...args,
      ]);
    stack().disk.fill();
    onTestFinished(() => stack().disk.free());
    expect((await fail()).code).toBe(1);
    expect((await fail(join(stack().home, '.filler'))).code).toBe(1);
    expect(readFileSync(log, 'utf8')).toContain('the cause');
  });
});

describe('a slow start', () => {
  let stack;
  afterEach(() => {
    vi.unstubAllEnvs();
    return stack.stop();
  });

  /** Starts a stack whose Temporal first runs these shell commands. */
  function startAfter(commands, limits) {
    stack = new Stack();
    const bin = join(stack.folder, 'bin');
    mkdirSync(bin);
    writeFileSync(join(bin, 'temporal'), `#!/bin/sh\n${commands}\nexec ${findTemporal()} "$@"`, {
      mode: 0o755,
    });
    for (const [name, value] of Object.entries({ ...stack.env, PATH: `${bin}:${stack.env.PATH}` }))
      vi.stubEnv(name, value);
    return startStack(locateHome(stack.home), () => {}, { totalMs: 170_000, ...limits });
  }

  test('is waited for while the process works', async () => {
    const working = 'end=$(($(date +%s) + 14)); while [ $(date +%s) -lt $end ]; do sleep 0.02; done';
    expect(await startAfter(working, { idleMs: 10_000 })).toHaveProperty('temporal.ui');
  });

  test.each([
    [
      'does nothing',
      'kill -STOP $$',
      { idleMs: 4000 },
      /temporal process .* done nothing for 4 s.* logged nothing .*writ doctor/,
    ],
    [
      'keeps ending',
      'echo no schema >&2; exit 1',
      { idleMs: 60_000 },
      /temporal process .* ends each time.*\nno schema$/,
    ],
  ])('is given up, with the reason, when the process %s', async (_, commands, limits, message) => {
    await expect(startAfter(commands, limits)).rejects.toMatchObject({
      code: 'stack_failed',
      message: expect.stringMatching(message),
    });
    expect(processesWith(stack.home)).toEqual([]);
  });
});
