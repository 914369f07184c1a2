import { existsSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { onLoopback } from '../support/network/sites.js';
import { secretNamed } from '../support/network/world.js';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { sshAction, sshdObstacle, startSshd } from '../support/targets/sshd.js';

describeUnless(sshdObstacle(), 'the ssh channel', () => {
  const sshd = useServer(() => startSshd({ forcedCommand: 'echo ran >> forced; echo go; sleep 4' }));
  const links = [];
  const relay = useServer(() =>
    onLoopback(
      createServer((near) => {
        const far = connect(sshd.port, '127.0.0.1').on('error', () => {});
        near
          .pipe(far)
          .pipe(near)
          .on('close', () => far.destroy());
        links.push(near);
      }),
    ),
  );
  const key = secretNamed('deploy');
  const stack = useStack(() => ({
    config: {
      targets: {
        web: sshd.target({ key, reads: ['cat state'] }),
        flaky: sshd.target({ key, ssh: 'deploy@web.test', connectTo: relay.address, reads: ['cat found'] }),
        forced: sshd.target({ key: secretNamed('forced') }),
        impostor: sshd.target({ key, hostKey: sshd.keys.stranger.open }),
        locked: sshd.target({ key: secretNamed('stranger') }),
        garbled: sshd.target({ key: 'no key at all' }),
      },
    },
  }));
  beforeAll(async () => {
    for (const name of ['deploy', 'forced', 'stranger'])
      await stack().cli(['secret', 'set', name], { input: sshd.keys[name].secret });
  });

  const run = (command, more) => stack().execute({ ...sshAction('web', command), ...more });
  const read = (name) => readFileSync(join(sshd.home, name), 'utf8');
  const begin = (target, command, more) => stack().begin('', { ...sshAction(target, command), ...more });

  test('keeps the streams apart and exact, with nobody typing', async () => {
    expect(await run("sort; printf 'a\\nb\\r\\n'; printf right >&2; exit 3")).toMatchObject({
      status: 'failed',
      effect: 'applied',
      error: { code: 'exit_nonzero' },
      result: { exitCode: 3, stdout: { text: 'a\nb\r\n' }, stderr: { text: 'right' } },
    });
    expect((await run('kill -TERM $$')).result).toMatchObject({ exitCode: 143, signal: 'SIGTERM' });
    expect(stack().markers()).toEqual([]);
  });

  test('saves large output whole, and stops output past the budget', async () => {
    const { stdout } = (await run('yes row | head -c 20000000; echo END')).result;
    expect(stdout).toMatchObject({
      bytes: 20_000_004,
      truncated: true,
      text: expect.stringMatching(/END\n$/),
    });
    expect(await stack().bytesOf(stdout.uri)).toHaveLength(20_000_004);
    expect(await run('yes', { resourceBudget: { egressMb: 2 } })).toMatchObject({
      effect: 'partial',
      error: { code: 'output_limit' },
    });
  });

  test('does not wait for a child that holds its output', async () => {
    expect((await run('sleep 600 & echo started', { timeoutMs: 30_000 })).result).toMatchObject({
      exitCode: 0,
      stdout: { text: 'started\n' },
    });
  });

  test('does not wait for a child that goes on printing', async () => {
    const { operationId } = await stack().client.submit(
      sshAction('web', 'while echo tick; do sleep 0.3; done & echo started'),
    );
    expect((await stack().final(operationId, 60_000)).status).toBe('completed');
  });

  test('passes argv as words', async () => {
    const argv = ['printf', '%s|', "it's", '$(touch ran)', '', 'A=b'];
    expect(
      (await stack().execute({ actionType: 'ssh', actionPayload: { target: 'web', argv } })).result.stdout
        .text,
    ).toBe("it's|$(touch ran)||A=b|");
  });

  test('takes only a listed command as a read, and as a probe', async () => {
    const checked = (command) => ({
      expectedEvidence: [{ probe: sshAction('web', command), expect: { '$.stdout.text': 'up\n' } }],
    });
    expect((await run('echo up > state', checked('cat state'))).status).toBe('verified');
    const { effect, operationId } = await run('cat state');
    expect([effect, (await stack().client.record(operationId)).ticket.scopes]).toEqual([
      'none',
      ['web:read'],
    ]);
    await expect(run('true', checked('cat state; rm state'))).rejects.toThrow(/must not change anything/);
    await expect(run('true', checked('cat {{$.stdout.text}}'))).rejects.toThrow(/cannot be program text/);
  });

  test.each([
    ['impostor', 'host_key_mismatch'],
    ['locked', 'target_unreachable'],
    ['garbled', 'invalid_config'],
  ])('sends nothing to %s', async (target, code) => {
    expect(await stack().execute(sshAction(target, `touch ${target}`))).toMatchObject({
      status: 'failed',
      effect: 'none',
      error: { code },
    });
    expect(existsSync(join(sshd.home, target))).toBe(false);
  });

  test('shows its key to no sandbox and in no output', async () => {
    const { operationId, result } = await run('cat ../deploy');
    const kept =
      JSON.stringify(await stack().client.record(operationId)) + (await stack().bytesOf(result.stdout.uri));
    expect(kept).not.toContain(sshd.keys.deploy.secret.split('\n')[3]);
    await expect(
      stack().execute(shell('env', { environment: { network: { mode: 'allowlist', allow: ['web'] } } })),
    ).rejects.toThrow(/reached only by its own kind/);
  });

  test.each(['cancelled', 'timeout'])(
    'is %s only with every process gone, and leaves others alone',
    async (code) => {
      const [seconds, bystander] = [uniqueSeconds(), uniqueSeconds()];
      await run(`sleep ${bystander} >/dev/null 2>&1 &`);
      const id = await begin(
        'web',
        `setsid sleep ${seconds} >/dev/null 2>&1 & env -i sleep ${seconds} & echo go; sleep ${seconds}`,
        {
          timeoutMs: code === 'timeout' ? 3000 : 60_000,
        },
      );
      const observation = await (code === 'timeout'
        ? stack().client.wait(id)
        : stack().client.cancel(id, '30s'));
      expect(observation).toMatchObject({
        effect: 'partial',
        error: { code },
        result: { stdout: { text: 'go\n' } },
      });
      expect([processesWith(seconds).length, processesWith(bystander).length]).toEqual([0, 1]);
    },
  );

  test('is unknown when a kill cannot be confirmed, and never runs a forced command twice', async () => {
    const id = await begin('forced', 'deploy');
    expect(await stack().client.cancel(id, '30s')).toMatchObject({
      status: 'unknown',
      effect: 'unknown',
      error: { code: 'stop_unconfirmed' },
    });
    expect(read('forced')).toBe('ran\n');
  });

  test('is unknown when the connection is lost, keeps what it printed, and is found by a lookup', async () => {
    const lookup = { probe: sshAction('flaky', 'cat found'), expect: { '$.stdout.text': '{{operationId}}' } };
    const [lost, found] = [newId(), newId()];
    for (const [operationId, recovery] of [[lost], [found, { lookup }]]) {
      await begin(
        'flaky',
        `printf %s ${operationId} > found; echo once >> ${operationId}; echo go; sleep 5`,
        { operationId, recovery },
      );
      links.at(-1).destroy();
      await eventually('the loss', async () => (await stack().client.get(operationId)).status !== 'running');
    }
    const { status, result } = await stack().client.get(lost);
    expect([status, (await stack().bytesOf(result.stdout.uri)).toString()]).toEqual(['unknown', 'go\n']);
    expect([(await stack().final(found)).effect, read(lost), read(found)]).toEqual([
      'applied',
      'once\n',
      'once\n',
    ]);
  });
});
