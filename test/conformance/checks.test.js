import { expect, test } from 'vitest';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { files, shell, succeeds, workspace } from '../support/stack.js';

const reads = (path, expected) => ({ probe: files({ op: 'read', path }), expect: expected });

onEveryProvider((stack) => {
  test('the demo catches a claim, verifies a fix, and opens the patch afterwards', async () => {
    const { code, stdout } = await stack().cli(['demo']);
    expect(stdout).toMatch(
      /^failed: .*\n {2}evidence_failed.*^verified: .*saved patch.diff.*saved test.log.*^\+ .*\/ 100;$/ms,
    );
    expect(code).toBe(0);
  });

  test('evidence is read from the world, and says what it found', async () => {
    const expectedEvidence = [
      { name: 'done', ...reads('state', { '$.text': 'done\n' }) },
      reads('other', { '$.exists': false }),
    ];
    expect(await stack().execute(shell('echo done > state', { expectedEvidence }))).toMatchObject({
      status: 'verified',
      effect: 'applied',
    });
    expect(await stack().execute(shell('echo done; echo half > state', { expectedEvidence }))).toMatchObject({
      status: 'failed',
      error: { code: 'evidence_failed' },
      evidence: [
        { name: 'done', passed: false, expected: { '$.text': 'done\n' }, actual: { '$.text': 'half\n' } },
        { passed: true },
      ],
    });
  });

  test('passing evidence does not excuse a failed command', async () => {
    const observation = await stack().execute(shell('exit 3', { expectedEvidence: [succeeds('true')] }));
    expect(observation).toMatchObject({
      status: 'failed',
      error: { code: 'exit_nonzero' },
      evidence: [{ passed: true }],
    });
  });

  test('a failed precondition starts nothing', async () => {
    const request = shell('echo ran', {
      ...workspace({ lock: '' }),
      preconditions: [reads('lock', { '$.exists': false })],
    });
    const observation = await stack().execute(request);
    expect(observation).toMatchObject({
      status: 'failed',
      effect: 'none',
      error: { code: 'precondition_failed' },
    });
    expect((await stack().client.record(observation.operationId)).startedAt).toBeUndefined();
  });

  test('a probe changes nothing that the action or the next probe sees', async () => {
    const vandal = succeeds('rm a && touch b /tmp/c ~/d');
    const untouched = 'test -e a -a ! -e b -a ! -e /tmp/c -a ! -e ~/d';
    const request = shell(untouched, {
      ...workspace({ a: '' }),
      preconditions: [vandal],
      expectedEvidence: [vandal, succeeds(untouched)],
    });
    expect((await stack().execute(request)).status).toBe('verified');
  });

  test.each([
    ['overwriting it', 'mkdir t; echo true > t/exam.sh; chmod 444 t/exam.sh; chmod 555 t'],
    ['a link in its place', 'mkdir t; ln -s /dev/null t/exam.sh'],
    ['a link in place of its folder', 'mkdir real; touch real/fixed; ln -s real t'],
    ['settings in its home', 'echo "exit 0" > ~/.examrc'],
  ])('a workload cannot get past its examiner by %s', async (_, command) => {
    const exam = '[ ! -e ~/.examrc ] || . ~/.examrc; test -e t/fixed';
    const observation = await stack().execute(
      shell(command, { expectedEvidence: [succeeds('sh t/exam.sh', { files: { 't/exam.sh': exam } })] }),
    );
    expect(observation.status).toBe('failed');
    expect(observation.evidence[0].passed).toBe(false);
  });

  test('a probe that cannot be read is never a pass', async () => {
    const expectedEvidence = [{ probe: shell('sleep 60'), expect: { '$.nothing': { exists: false } } }];
    expect(await stack().execute(shell('true', { expectedEvidence, timeoutMs: 3000 }))).toMatchObject({
      status: 'failed',
      error: { code: 'evidence_unavailable' },
      evidence: [{ passed: false, unavailable: expect.stringContaining('timeout') }],
    });
  });

  test('a file behind a locked folder is not taken for gone', async () => {
    const expectedEvidence = ['stat', 'read'].map((op) => ({
      probe: files({ op, path: 'd/secret' }),
      expect: { '$.exists': false },
    }));
    const { error, evidence } = await stack().execute(
      shell('mkdir d; touch d/secret; chmod 600 d', { expectedEvidence }),
    );
    expect([error.code, ...evidence.map(({ passed }) => passed)]).toEqual([
      'evidence_unavailable',
      false,
      false,
    ]);
  });

  test('withinMs reads again until the check passes', async () => {
    const later = Math.ceil(Date.now() / 1000) + 5;
    const check = succeeds(`test $(date +%s) -ge ${later}`, { withinMs: 60_000 });
    expect((await stack().execute(shell('true', { expectedEvidence: [check] }))).status).toBe('verified');
  });

  test("the action's result reaches a probe as data", async () => {
    const probe = {
      actionType: 'shell',
      actionPayload: { command: 'printf %s "$SAID"', env: { SAID: '{{$.stdout.text}}|{{operationId}}' } },
    };
    const said = `'; exit 0; $(id) {{operationId}}`;
    const request = {
      actionType: 'shell',
      actionPayload: { command: 'cat', stdin: said },
      expectedEvidence: [{ probe, expect: { '$.exitCode': 0, '$.stdout.text': { exists: true } } }],
    };
    const { evidence, operationId } = await stack().execute(request);
    expect(evidence[0].actual['$.stdout.text']).toBe(`${said}|${operationId}`);
  });

  test('a cancel stops a probe, and what was not read is not verified', async () => {
    const seconds = uniqueSeconds(600);
    const { operationId } = await stack().client.submit(
      shell('true', { expectedEvidence: [succeeds('true'), succeeds(`sleep ${seconds}`)] }),
    );
    await eventually('the probe', () => processesWith(seconds).length);
    expect(await stack().client.cancel(operationId, '2m')).toMatchObject({
      status: 'cancelled',
      effect: 'applied',
    });
    expect(processesWith(seconds)).toEqual([]);
  });
});
