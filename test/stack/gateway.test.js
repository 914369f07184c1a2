import { randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { useStack } from '../support/setups.js';
import { shell, succeeds, workspace } from '../support/stack.js';

const stack = useStack();
const tokenFor = (tenant, role = 'runtime') =>
  stack().clientWith(stack().status.token, tenant).createToken(role);

test('an operation answers 202 while it runs and 200 once it has ended', async () => {
  const request = await stack().ticketed(shell('sleep 120', { operationId: 'an id/with?odd#characters é' }));
  const path = `/v1/operations/${encodeURIComponent(request.operationId)}`;
  expect(await stack().http('POST', '/v1/operations', request)).toMatchObject({
    status: 202,
    body: { status: 'running' },
  });
  expect((await stack().http('GET', `${path}?wait=200ms`)).body.status).toBe('running');
  expect(await stack().http('POST', `${path}/cancel?wait=1m`)).toMatchObject({
    status: 200,
    body: { status: 'cancelled' },
  });
  expect(await stack().http('POST', '/v1/operations', request)).toMatchObject({
    status: 200,
    body: { status: 'cancelled' },
  });
});

test('a cancel after the end changes nothing', async () => {
  const observation = await stack().execute(shell('true'));
  expect(await stack().client.cancel(observation.operationId)).toEqual(observation);
});

test.each([null, 'wrong'])('the token %s gets a 401 problem', async (token) => {
  const { status, headers, body } = await stack().http('GET', '/v1/operations', undefined, { token });
  expect([status, headers.get('Content-Type')]).toEqual([401, 'application/problem+json']);
  expect(body).toMatchObject({
    type: 'urn:writ:error:unauthenticated',
    status: 401,
    code: 'unauthenticated',
  });
});

describe('tenants', () => {
  test('nothing of one tenant is within reach of another', async () => {
    const [acme, rival] = [await tokenFor('acme'), await tokenFor('rival', 'admin')];
    const operationId = randomUUID();
    const theirs = await stack().clientWith(acme).submit(shell('echo acme', { operationId }), '1m');
    const { uri } = theirs.result.stdout;
    const asRival = async (method, path, body, headers) =>
      (await stack().http(method, path, body, { token: rival, headers })).status;

    for (const rest of ['', '/record', '/output'])
      expect(await asRival('GET', `/v1/operations/${operationId}${rest}`)).toBe(404);
    expect(await asRival('GET', uri.replace('artifact://', '/v1/artifacts/'))).toBe(404);
    expect(await asRival('GET', uri.replace('artifact://acme', '/v1/artifacts/rival'))).toBe(404);
    expect(await asRival('GET', '/v1/operations', undefined, { 'Writ-Tenant': 'acme' })).toBe(403);
    expect(
      await asRival('POST', '/v1/tickets', shell('true', { operationId, identity: { tenant: 'acme' } })),
    ).toBe(403);
    expect(await stack().clientWith(rival).list()).toEqual([]);
    expect(
      await stack()
        .clientWith(rival)
        .submit(shell('cat a', workspace({ a: { uri } }))),
    ).toMatchObject({ status: 'rejected', error: { code: 'not_found' } });

    const own = await stack().clientWith(rival).submit(shell('echo rival', { operationId }), '1m');
    expect(own.result.stdout.text).toBe('rival\n');
    expect(await stack().clientWith(acme).get(operationId)).toEqual(theirs);
  });

  test("a tenant's ticket is no good with another tenant's token", async () => {
    const request = await stack().ticketed(shell('true'));
    const { body } = await stack().http('POST', '/v1/operations', request, {
      token: await tokenFor('rival'),
    });
    expect(body).toMatchObject({ status: 'rejected', error: { code: 'ticket_mismatch' } });
  });

  test('an approver cannot act, and a runtime cannot make tokens', async () => {
    const [approver, runtime] = [await tokenFor('acme', 'approver'), await tokenFor('acme')];
    for (const path of ['/v1/tickets', '/v1/operations', '/v1/operations/x/cancel', '/v1/artifacts']) {
      expect((await stack().http('POST', path, {}, { token: approver })).status).toBe(403);
    }
    expect((await stack().http('POST', '/v1/tokens', { role: 'admin' }, { token: runtime })).status).toBe(
      403,
    );
  });
});

describe('bad input', () => {
  const complete = (more) => ({ operationId: 'bad', ...shell('true'), ...more });

  test.each([
    [
      'an unknown key',
      complete({ resourceBudget: { memory: 1 } }),
      'resourceBudget.memory: is an unknown key',
    ],
    ['an unknown action', complete({ actionType: 'shel' }), 'actionType'],
    [
      'both command and argv',
      complete({ actionPayload: { command: 'a', argv: ['b'] } }),
      'exactly one of command and argv',
    ],
    [
      'a number for text',
      complete({ actionPayload: { argv: ['sleep', 1] } }),
      'actionPayload.argv[1]: must be text',
    ],
    ['a file outside the workspace', complete(workspace({ '../x': '' })), 'inside the workspace'],
    ['a glob outside the workspace', complete({ artifacts: ['/etc/*'] }), 'artifacts[0]: must stay inside'],
    [
      'a check with no expectation',
      complete({ expectedEvidence: [{ probe: shell('true'), expect: {} }] }),
      'at least one expectation',
    ],
    [
      'a probe that writes',
      complete({
        preconditions: [
          { probe: { actionType: 'files', actionPayload: { op: 'remove', path: 'a' } }, expect: { $: 1 } },
        ],
      }),
      'must not change anything',
    ],
    [
      'a result as program text',
      complete({ expectedEvidence: [succeeds('echo {{$.stdout.text}}')] }),
      'cannot be program text',
    ],
    [
      'a result behind clustered flags',
      complete({
        expectedEvidence: [
          {
            probe: { actionType: 'shell', actionPayload: { argv: ['sh', '-ceu', '{{$.stdout.text}}'] } },
            expect: { $: 1 },
          },
        ],
      }),
      'cannot be program text',
    ],
    [
      'a placeholder in a path',
      complete({ expectedEvidence: [{ probe: shell('true'), expect: { "$['{{operationId}}']": 1 } }] }),
      'cannot be part of a path',
    ],
    ['an exception that names nothing', complete({ artifacts: ['!/'] }), 'artifacts[0]'],
    ['a very deep file', complete(workspace({ ['a/'.repeat(2000)]: '' })), 'nests deeper than 64 folders'],
    ['no JSON', '{"operationId": ', 'not JSON'],
    ['no UTF-8', Buffer.from('{"a":"é"}', 'latin1'), 'not UTF-8'],
    ['deep nesting', `${'['.repeat(100_000)}${']'.repeat(100_000)}`, 'nests deeper than 64'],
  ])('%s is named, and nothing starts', async (_, request, words) => {
    for (const path of ['/v1/tickets', '/v1/operations']) {
      const { status, body } = await stack().http('POST', path, request);
      expect([status, body.code]).toEqual([400, 'invalid_request']);
      expect(body.detail).toContain(words);
    }
    expect((await stack().http('GET', '/v1/operations/bad')).status).toBe(404);
  });

  test('a request past the size limit is refused, and one of 5 MiB goes through whole', async () => {
    const sized = (bytes) => shell('wc -c < a', workspace({ a: 'x'.repeat(bytes) }));
    await expect(stack().client.submit(sized(17 * 2 ** 20))).rejects.toMatchObject({
      code: 'request_too_large',
    });
    expect((await stack().execute(sized(5 * 2 ** 20))).result.stdout.text).toBe(`${5 * 2 ** 20}\n`);
  });

  test.each([
    [{ environment: { isolation: 'vm' } }, 'isolation_unavailable'],
    [{ environment: { imageRef: 'writ-test/tools:1' } }, 'isolation_unavailable'],
  ])('%j is refused, not weakened', async (more, code) => {
    const { status, body } = await stack().http(
      'POST',
      '/v1/operations',
      await stack().ticketed(shell('true', more)),
    );
    expect([status, body.status, body.error.code]).toEqual([422, 'rejected', code]);
  });
});
