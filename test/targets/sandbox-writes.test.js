import { describe, expect, test } from 'vitest';
import { background, code, useEnvironments } from '../support/environments.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, lookupAt, mishaps, order, startShop } from '../support/targets/shop.js';

const shop = useServer(startShop);
const network = { mode: 'allowlist', allow: ['bare', 'keyed', 'picky', 'guarded'] };
const guardedOrder = {
  input: { required: ['ref'], properties: { ref: { type: 'string' } } },
  recovery: { compensation: httpAction('http://guarded.test/orders/{{$.body.id}}', { method: 'DELETE' }) },
};
const stack = useStack(() => ({
  config: {
    targets: {
      ...shop.targets,
      picky: shop.target('picky', { success: { '$.body.state': 'paid' } }),
      guarded: shop.target('guarded', { onlyCapabilities: true }),
    },
    capabilities: {
      order: {
        ...guardedOrder,
        action: httpAction('http://guarded.test/orders', { method: 'POST', json: { ref: '{{input.ref}}' } }),
      },
      scripted: {
        input: guardedOrder.input,
        environment: { network },
        action: {
          actionType: 'shell',
          actionPayload: {
            command: 'curl -sf http://guarded.test/orders -d "{\\"ref\\":\\"$REF\\"}"',
            env: { REF: '{{input.ref}}' },
          },
        },
      },
    },
    recovery: { answerWithin: '1s' },
  },
}));
const create = useEnvironments(stack);

const RETRYING = '--fail-with-body --retry 2 --retry-delay 1 --retry-all-errors';
const curl = (target, ref, flags = '') =>
  `curl -sS ${flags} http://${target}.test/orders -d '{"ref":"${ref}"}'`;
const run = (command, more) => stack().execute(shell(command, { environment: { network }, ...more }));
const sends = (ref) => shop.of(ref).sends.length;
const settle = (operationId, effect = 'applied') =>
  stack().client.resolve(operationId, { effect, reason: 'seen' }, '30s');
const unknownIds = async () =>
  (await stack().client.list({ status: 'unknown' })).map(({ operationId }) => operationId);
const isThere = (ref) => ({
  probe: httpAction(`http://bare.test/orders/by-ref/${ref}`),
  expect: { '$.status': 200 },
});
function losing(...plan) {
  const ref = newId();
  shop.of(ref).plan.push(...plan);
  return ref;
}

describe('a command whose write is lost', () => {
  test('is not let retry it, ends unknown whatever its exit code, and is listed and resolvable', async () => {
    const ref = losing(mishaps.dropAnswer, mishaps.dropAnswer, mishaps.dropAnswer);
    const observation = await run(`${curl('bare', ref, RETRYING)}; true`, {
      expectedEvidence: [isThere(ref)],
    });
    const { operationId } = observation;
    expect(observation).toMatchObject({
      status: 'unknown',
      effect: 'unknown',
      error: { code: 'answer_lost' },
      writesInDoubt: [{ method: 'POST', url: 'http://bare.test/orders', target: 'bare' }],
      blocked: [{ reason: 'write_in_doubt', count: 2 }],
      result: { exitCode: 0, stdout: { text: expect.stringContaining(`writ resolve ${operationId}`) } },
    });
    expect(JSON.parse((await stack().cli(['ls', '--status', 'unknown'])).stdout)).toMatchObject([
      { operationId },
    ]);
    const resolved = await settle(operationId);
    expect(resolved).toMatchObject({ status: 'verified', effectBasis: 'stated', result: observation.result });
    expect([resolved.writesInDoubt, await unknownIds(), sends(ref)]).toEqual([undefined, [], 1]);
  });

  const stalls = ({ apply, response }) =>
    apply() && response.writeHead(201, { 'Content-Length': 9 }).write('{');
  test.each([
    ['a 500', 'bare', mishaps.failAfter],
    ['a 408', 'bare', mishaps.answersAfter(408)],
    ['half an answer', 'bare', mishaps.halfAnswer],
    ['silence', 'bare', mishaps.hang],
    ['an answer that stalls', 'bare', stalls],
    ['a chunked answer that stalls', 'bare', ({ apply, response }) => apply() && response.write('{')],
    ["a redirect that fails the target's success", 'picky', mishaps.answers(302, { Location: '/login' })],
    ["a 200 that fails the target's success", 'picky', mishaps.answersAfter(200, { state: 'error' })],
  ])('by %s cannot send it again at once', async (_, target, mishap) => {
    const ref = losing(mishap);
    const { status, operationId } = await run(`for try in 1 2 3; do ${curl(target, ref, '-m 1')}; done`);
    expect([status, sends(ref)]).toEqual(['unknown', 1]);
    await settle(operationId);
  });

  test('may still read that target and write to another, but not write there', async () => {
    const [ref, other, elsewhere] = [losing(mishaps.dropAnswer), newId(), newId()];
    const { result, operationId } = await run(
      [
        curl('bare', ref),
        curl('bare', other),
        curl('keyed', elsewhere),
        `curl -s http://bare.test/orders/by-ref/${ref}`,
      ].join(';'),
    );
    expect([sends(other), sends(elsewhere)]).toEqual([0, 1]);
    expect(result.stdout.text).toContain(`"ref":"${ref}"`);
    await settle(operationId);
  });

  test('bars the same write in any command or action, until it is resolved', async () => {
    const ref = losing(mishaps.dropAnswer);
    const { operationId } = await run(curl('bare', ref));
    const again = await run(`curl -s http://bare.test/orders --json '{ "ref": "${ref}" }'`, {
      operationId: newId(),
    });
    expect(again.blocked).toMatchObject([
      { reason: 'write_in_doubt', detail: expect.stringContaining(operationId) },
    ]);
    const direct = await stack().execute({ ...order('bare', ref), operationId: undefined });
    expect([direct.error.code, sends(ref)]).toEqual(['write_in_doubt', 1]);
    await settle(operationId, 'none');
    expect([(await run(curl('bare', ref))).status, sends(ref)]).toEqual(['completed', 2]);
  });

  test('is settled by its lookup, and keeps its output', async () => {
    const ref = losing(mishaps.dropAnswer);
    await run(`echo mine; ${curl('bare', ref, '-o /dev/null')}`, {
      operationId: ref,
      recovery: { lookup: lookupAt('bare') },
    });
    expect(await stack().final(ref)).toMatchObject({
      status: 'completed',
      effectBasis: 'observed',
      result: { stdout: { text: 'mine\n' }, body: { ref } },
    });
  });

  test('is not called whole by its lookup, if another write was blocked or lost', async () => {
    const [held, twice, other] = [
      losing(mishaps.dropAnswer),
      losing(mishaps.dropAnswer),
      losing(mishaps.dropRequest),
    ];
    const recovery = { lookup: lookupAt('bare') };
    await run(`${curl('bare', held)}; ${curl('bare', newId())}`, { operationId: held, recovery });
    expect(await stack().final(held)).toMatchObject({ status: 'failed', effect: 'partial' });
    const script = [curl('bare', newId()), curl('bare', twice), curl('picky', other)].join(';');
    expect(await run(script, { operationId: twice, recovery })).toMatchObject({
      status: 'unknown',
      error: { message: expect.stringContaining('also made 1 write') },
      writesInDoubt: [{ target: 'bare' }, { target: 'picky' }],
      recovery: { whyNotResent: expect.stringContaining('several writes') },
    });
    await settle(twice, 'partial');
  });

  test('with its worker cannot send it again through the next worker', async () => {
    const ref = losing(mishaps.hang);
    const loop = `echo begun; until ${curl('bare', ref)} | grep -e write_in_doubt -e paid; do sleep 0.2; done`;
    const operationId = await stack().begin(loop, { environment: { network } });
    await eventually('the write', () => sends(ref));
    await stack().crash('worker');
    await eventually('its end', async () => (await stack().client.get(operationId, '1s')).result);
    expect([(await stack().client.get(operationId)).status, sends(ref)]).toEqual(['unknown', 1]);
    await settle(operationId);
  });
});

test("an action's write in doubt bars the same write from a command", async () => {
  const ref = losing(mishaps.dropAnswer);
  await stack().execute(order('bare', ref));
  expect([(await run(curl('bare', ref))).blocked[0].reason, sends(ref)]).toEqual(['write_in_doubt', 1]);
  await settle(ref);
});

test('answered writes are never merged, refused ones may be retried, and large bodies arrive whole', async () => {
  const [ref, refused] = [newId(), losing(mishaps.answers(429))];
  const sizes = [];
  shop.routes['/upload'] = (_, response, body) => response.end(String(sizes.push(body.length)));
  const { status } = await run(`${curl('bare', ref)} & ${curl('bare', ref)}; wait; ${curl('picky', ref)}
    ${curl('keyed', ref)}; ${curl('keyed', ref)}; ${curl('bare', refused, RETRYING)}
    head -c 3000000 /dev/zero > big; curl -sf -T big http://bare.test/upload; curl -sf -T - http://bare.test/upload < big`);
  expect([status, shop.of(ref).orders.length, sends(refused), sizes]).toEqual([
    'completed',
    5,
    2,
    [3_000_000, 3_000_000],
  ]);
});

test('a client that reads only the status of an answer has not lost it', async () => {
  const ref = newId();
  const withLateBody = ({ apply, response }) =>
    apply() && response.write('{') && setTimeout(() => response.end('}'), 50);
  shop.of(ref).plan.push(withLateBody, withLateBody);
  const source = `import urllib.request\nfor _ in range(10): urllib.request.urlopen('http://bare.test/orders', b'{"ref":"${ref}"}').close()`;
  const { status } = await stack().execute({ ...code('python', source), environment: { network } });
  expect([status, sends(ref)]).toEqual(['completed', 10]);
});

test('a command may leave an event stream when it has read enough', async () => {
  shop.routes['/stream'] = (_, response) =>
    response.writeHead(200, { 'Content-Type': 'text/event-stream' }).write('data: 1\n\n');
  const { status, result } = await run('curl -sN -m 1 -d x http://bare.test/stream; true');
  expect([status, result.stdout.text]).toEqual(['completed', 'data: 1\n\n']);
});

describe('at a target with idempotency', () => {
  test('a redirect of a retry settles nothing, and a 409 to a first send is a plain refusal', async () => {
    const [ref, taken] = [
      losing(mishaps.dropRequest, mishaps.answers(302, { Location: '/login' })),
      losing(mishaps.answers(409)),
    ];
    const { status, operationId } = await run(`${curl('keyed', ref)}; ${curl('keyed', ref)}`);
    expect([status, sends(ref), (await run(curl('keyed', taken))).status]).toEqual([
      'unknown',
      2,
      'completed',
    ]);
    await settle(operationId, 'none');
  });

  test.each([
    ['none', () => ''],
    ['a new one each time', () => '-H "Idempotency-Key: try-$try-$RANDOM"'],
  ])('retries go through under the first key when the command sends %s', async (_, header) => {
    const ref = losing(mishaps.dropAnswer, mishaps.failAfter);
    const observation = await run(
      `for try in 1 2 3; do ${curl('keyed', ref, `-f ${header()}`)} && break; done`,
    );
    const keys = new Set(shop.of(ref).sends.map(({ key }) => key));
    expect([observation.status, observation.writesInDoubt, sends(ref), shop.of(ref).orders.length]).toEqual([
      'completed',
      undefined,
      3,
      1,
    ]);
    expect([...keys]).toEqual([expect.stringMatching(header() ? /^try-1-/ : /^[\w-]{36}$/)]);
  });

  test("a later command's retry ends the first command's doubt, unless it is another user's", async () => {
    const ref = losing(mishaps.dropAnswer);
    const { operationId, status } = await run(curl('keyed', ref, '-f'));
    const foreign = await run(curl('keyed', ref), { identity: { onBehalfOf: 'bob' } });
    expect([status, foreign.blocked[0].reason]).toEqual(['unknown', 'write_in_doubt']);
    expect((await run(curl('keyed', ref, '-f'))).status).toBe('completed');
    expect(await stack().final(operationId)).toMatchObject({
      error: { code: 'exit_nonzero' },
      recovery: { resolution: { by: 'resend' } },
    });
    expect([sends(ref), shop.of(ref).orders.length]).toEqual([2, 1]);
  });
});

test("a background process's lost write makes its finished operation unknown, until it is resolved", async () => {
  const [env, ref] = [await create({ network }), losing(mishaps.dropAnswer)];
  const { operationId, status } = await env.execute(
    background(
      `until [ -e go ]; do sleep 0.1; done; until ${curl('bare', ref, '-f')}; do echo >> tries; sleep 0.2; done`,
    ),
  );
  await env.sh('touch go tries; until [ $(wc -l < tries) -ge 3 ]; do sleep 0.1; done');
  expect([status, sends(ref), await unknownIds()]).toEqual(['completed', 1, [operationId]]);
  expect(await stack().client.get(operationId)).toMatchObject({
    status: 'unknown',
    writesInDoubt: [{ target: 'bare' }],
    background: { running: true },
  });
  expect((await stack().client.list({ status: 'completed' })).map((one) => one.operationId)).not.toContain(
    operationId,
  );
  expect((await settle(operationId, 'none')).effectBasis).toBe('stated');
  await eventually('the write to be let through', () => sends(ref) === 2);
  expect(await unknownIds()).toEqual([]);
});

test("an interpreter's lost write makes its cell unknown, and the next cell cannot repeat it", async () => {
  const [env, ref] = [await create({ network }), losing(mishaps.dropAnswer)];
  const cell = code(
    'python',
    `import urllib.request\nurllib.request.urlopen('http://bare.test/orders', b'{"ref":"${ref}"}')`,
  );
  const [first, second] = [await env.execute(cell), await env.execute(cell)];
  expect([first.status, second.blocked[0].reason, sends(ref)]).toEqual(['unknown', 'write_in_doubt', 1]);
  await settle(first.operationId);
});

describe('a target with onlyCapabilities', () => {
  const call = (name, ref) => ({ actionType: 'capability', actionPayload: { name, input: { ref } } });

  test('denies a write by http, by curl, by a redirect and by a cancel, and allows reads', async () => {
    const ref = newId();
    const { actionType, actionPayload } = order('guarded', ref);
    const cancel = { action: { actionType, actionPayload }, confirm: isThere(ref) };
    for (const request of [order('guarded', ref), order('bare', ref, { recovery: { cancel } })])
      expect(await stack().execute(request)).toMatchObject({
        status: 'rejected',
        error: { code: 'policy_denied', message: expect.stringContaining('only through a capability') },
      });
    const { blocked, result } = await run(
      `${curl('guarded', ref, '-o /dev/null')}; curl -s http://guarded.test/orders?ref=${ref}`,
    );
    expect([blocked[0].reason, JSON.parse(result.stdout.text).data]).toEqual(['only_capabilities', []]);
    shop.routes['/detour'] = (_, response) =>
      response.writeHead(307, { Location: 'http://guarded.test/orders' }).end();
    const detour = httpAction('http://bare.test/detour', { method: 'POST', json: { ref } });
    const redirected = await stack().execute({ ...detour, environment: { network } });
    expect([redirected.blocked[0].reason, sends(ref)]).toEqual(['only_capabilities', 0]);
    await settle(redirected.operationId, 'none');
  });

  test("takes a capability's writes and its own undo, but not an undo that the caller added to", async () => {
    const ref = newId();
    expect((await stack().execute(call('scripted', ref))).status).toBe('completed');
    const { operationId } = await stack().execute(call('order', ref));
    const undo = await stack().client.compensationOf(operationId);
    const { actionType, actionPayload } = order('guarded', ref);
    const recovery = { cancel: { action: { actionType, actionPayload }, confirm: isThere(ref) } };
    expect((await stack().execute({ ...undo, recovery })).error.code).toBe('policy_denied');
    await stack().execute(undo);
    expect(shop.of(ref).orders.map(({ state }) => state)).toEqual(['paid', 'void']);
  });
});
