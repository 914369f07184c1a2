import { describe, expect, test } from 'vitest';
import { background, isOpen, useEnvironments } from '../support/environments.js';
import { overTcp } from '../support/network/transparent.js';
import { eventually, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { files, shell, succeeds, workspace } from '../support/stack.js';
import { workloadsWith } from '../support/workloads.js';

/** Notes all that reaches it in the file `seen`: HTTP on a port and on an abstract Unix socket, and raw TCP on the next port. */
const SERVER = `const port = Number(process.argv[2]);
const note = (line) => require('fs').appendFileSync('seen', line + '\\n');
const answer = ({ method, url, headers }, response) => response.end(headers.host, () => note(method + ' ' + url));
require('http').createServer(answer).listen('\\0server' + port);
require('net').createServer((socket) => socket.on('data', (bytes) => note('raw ' + bytes))).listen(port + 1);
require('http').createServer(answer).listen(port);`;

const reads = (path, expected) => ({ probe: files({ op: 'read', path }), expect: expected });

onEveryProvider((stack) => {
  describe("a shell probe beside an environment's own server", () => {
    const create = useEnvironments(stack);
    const serving = () =>
      create({
        workspace: { files: { 's.js': SERVER } },
        start: 'node s.js 8000',
        readiness: [isOpen(8000)],
      });

    test('reads it, and cannot write to it by HTTP, raw TCP or a Unix socket', async () => {
      const env = await serving();
      const command = `curl -s 127.0.0.1:8000/read; echo
        for how in -XPOST -XDELETE -HX-HTTP-Method-Override:PUT -HUpgrade:websocket; do
          curl -s -o /dev/null -w '%{http_code} ' $how localhost:8000/write
        done
        ${overTcp('127.0.0.1/8001', 'echo SET a 1 >&3; head -c 12 <&3')}
        node -e "require('net').connect('\\\\0server8000').on('error', ({ code }) => console.log('', code)).end('POST / HTTP/1.0\\\\r\\\\n\\\\r\\\\n')"`;
      const printed = '127.0.0.1:8000\n403 403 403 403 HTTP/1.1 403 ECONNREFUSED\n';
      const { evidence, blocked } = await env.execute(
        shell('curl -s -XPOST localhost:8000/action', {
          expectedEvidence: [{ probe: shell(command), expect: { '$.stdout.text': printed } }],
        }),
      );
      expect(evidence).toMatchObject([{ passed: true, actual: { '$.stdout.text': printed } }]);
      expect(await env.sh('cat seen')).toBe('POST /action\nGET /read\n');
      expect(blocked).toMatchObject([{ host: 'localhost', reason: 'read_only', count: 5 }]);
    });

    test('may speak any protocol as a readiness check', async () => {
      const start = `node -e "require('net').createServer((socket) => socket.end('PONG')).listen(6379)"`;
      const readiness = [succeeds(overTcp('127.0.0.1/6379', 'echo PING >&3; grep -q PONG <&3'))];
      expect(await (await create({ start, readiness })).sh('echo ready')).toBe('ready\n');
    });

    test('finds a server that starts while it runs, and may write to one of its own', async () => {
      const env = await serving();
      const command = `node s.js 7000 & until curl -sf -XPOST localhost:7000; do sleep 0.1; done
        curl -s localhost:8000/probing; until curl -sf localhost:9000; do sleep 0.1; done`;
      await env.execute(background('until grep -qs probing seen; do sleep 0.1; done; node s.js 9000'));
      const { status } = await env.execute(shell('true', { expectedEvidence: [succeeds(command)] }));
      expect([status, await env.sh('cat seen')]).toEqual(['verified', 'GET /probing\nGET /\n']);
    });
  });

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
    const { status, error } = await stack().execute(request);
    expect({ status, error }).toEqual({ status: 'verified' });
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
    await eventually('the probe', async () => (await workloadsWith(stack(), seconds)).length);
    expect(await stack().client.cancel(operationId, '2m')).toMatchObject({
      status: 'cancelled',
      effect: 'applied',
    });
    expect(await workloadsWith(stack(), seconds)).toEqual([]);
  });
});
