import { spawn } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { payloadOf } from '../../dist/shared/dsse.js';
import { mcpSession } from '../support/mcp.js';
import { eventually, ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, mishaps, order, startShop } from '../support/targets/shop.js';
import { booking, callOf, effectsOf, stepNames, trip } from '../support/targets/trip.js';
import { useTemporal } from '../support/temporal.js';

const shop = useServer(startShop);
const exampleFile = (name) => join(ROOT, 'examples/trip', name);
const example = parse(readFileSync(exampleFile('writ.yaml'), 'utf8'));
const travel = useServer(async () => {
  const server = spawn(process.execPath, [exampleFile('server.js')], { env: { PORT: '0' } });
  const lines = [];
  createInterface(server.stdout).on('line', (line) => lines.push(line));
  const port = (await eventually('its port', () => lines.shift())).split(' ')[1];
  return { address: `127.0.0.1:${port}`, lines, stop: () => server.kill() };
});
const [flight, , car] = trip.steps;
const withSteps = (...steps) => ({ input: trip.input, steps });
const policy = `permit (principal, action, resource);
forbid (principal == Subject::"intern", action, resource == Target::"refunds");`;

const config = () => ({
  targets: {
    ...shop.targets,
    bank: shop.target('bank', { risk: { write: 'high' }, onlyCapabilities: true }),
    refunds: shop.target('refunds'),
    travel: { ...example.targets.travel, connectTo: travel.address },
    locked: shop.target('locked', { headers: { authorization: `\${secret:unset}` } }),
  },
  capabilities: {
    ...example.capabilities,
    trip,
    once: { ...trip, input: { ...trip.input, required: ['note'] }, key: '{{input.note}}' },
    unsure: withSteps(flight, booking('hotel', 'bare', 'keyed'), car),
    final: withSteps(flight, booking('hotel', 'bare'), car),
    paid: withSteps(booking('flight', 'keyed', 'bank'), booking('hotel', 'bank', 'bank'), car),
    refundable: withSteps(booking('flight', 'bare', 'refunds')),
    locked: withSteps(flight, booking('hotel', 'locked')),
    misread: withSteps(flight, booking('hotel', 'bare', 'bare', { seat: '{{steps.flight.body.seat}}' })),
    scripted: withSteps(flight, {
      name: 'wait',
      action: {
        actionType: 'shell',
        actionPayload: { command: 'echo "$FLIGHT"; sleep 600', env: { FLIGHT: '{{steps.flight.body.id}}' } },
      },
    }),
  },
  recovery: { answerWithin: '1s' },
});
const stack = useStack(() => ({ config: config() }));
const temporal = useTemporal(stack);

const ALL_UNDONE = [...stepNames, 'car.undo', 'hotel.undo', 'flight.undo'];
const effects = (id) => effectsOf(shop, id);
const plan = (id, part, ...planned) => shop.of(`${id}.${part}`).plan.push(...planned);
const orderOf = (id, part) => shop.of(`${id}.${part}`).orders[0];
const run = (name, id, input, more) => stack().execute(callOf(name, id, input, more));
const statusesOf = ({ steps }) => steps.map(({ status, undo }) => [status, undo?.status].join(' ').trim());
const resolve = (id, effect, more) => stack().client.resolve(id, { effect, reason: newId(), ...more });
const asSeen = (id, part) => ({ result: { body: orderOf(id, part) } });

test('the example cancels its hotel and its flight when there is no car', async () => {
  expect(await stack().json(['submit', exampleFile('request.yaml')])).toMatchObject({
    code: 1,
    effect: 'none',
    effectBasis: 'reported',
  });
  expect(travel.lines).toEqual(['booked flights', 'booked hotels', 'cancelled hotels', 'cancelled flights']);
  expect((await run('book-trip', newId(), { tripId: 'trip-1', city: 'Lisbon' })).status).toBe('verified');
});

describe('the steps of a capability', () => {
  test('run in order, pass results on as data, and are each an operation with a workflow and a receipt', async () => {
    const id = newId();
    const note = '{{steps.flight.body.id}} "{{operationId}}"';
    const observation = await run('trip', id, { note });
    expect(observation).toMatchObject({ status: 'verified', effect: 'applied', effectBasis: 'observed' });
    expect(observation.steps).toMatchObject(
      stepNames.map((name) => ({
        name,
        operationId: `${id}.${name}`,
        status: 'verified',
        result: { body: { id: orderOf(id, name).id } },
      })),
    );
    expect(orderOf(id, 'hotel')).toMatchObject({ flight: orderOf(id, 'flight').id, note });
    expect(await run('trip', id, { note })).toEqual(observation);
    expect(effects(id)).toEqual(stepNames);

    const { ticket } = await stack().client.record(id);
    for (const name of stepNames) {
      const record = await stack().client.record(`${id}.${name}`);
      const workflow = await temporal.client().workflow.getHandle(record.placement.workflowId).describe();
      expect([record.ticket.jti, await workflow.staticSummary()]).toEqual([
        ticket.jti,
        expect.stringContaining(`as step \`${name}\` of \`trip\``),
      ]);
      expect(workflow.parentExecution.workflowId).toContain(`local/${id}/saga/`);
    }
    const { predicate } = JSON.parse(
      payloadOf((await stack().http('GET', `/v1/operations/${id}/receipt`)).body),
    );
    expect(predicate.outcome.steps.map(({ operationId }) => operationId)).toEqual(
      stepNames.map((name) => `${id}.${name}`),
    );
    expect(await stack().cli(['audit', 'verify'])).toMatchObject({ code: 0 });
  });

  test('are undone newest first when one is refused, and the rest are skipped', async () => {
    const id = newId();
    plan(id, 'car', mishaps.answers(422));
    const observation = await run('trip', id);
    expect(observation).toMatchObject({ status: 'failed', effect: 'none', error: { code: 'http_error' } });
    expect(statusesOf(observation)).toEqual(['verified verified', 'verified verified', 'failed']);
    expect(effects(id)).toEqual(['flight', 'hotel', 'hotel.undo', 'flight.undo']);
    expect(orderOf(id, 'hotel.undo').cancels).toBe(orderOf(id, 'hotel').id);

    const early = newId();
    plan(early, 'flight', mishaps.answers(422));
    expect(statusesOf(await run('trip', early))).toEqual(['failed', 'skipped', 'skipped']);
    expect(effects(early)).toEqual([]);
  });

  test('include the failed step in the undo when only its evidence failed', async () => {
    const id = newId();
    expect(await run('trip', id, { carState: 'held' })).toMatchObject({
      status: 'failed',
      effect: 'none',
      effectBasis: 'observed',
      error: { code: 'evidence_failed' },
    });
    expect(effects(id)).toEqual(ALL_UNDONE);
  });

  test('leave a partial effect when one has no compensation', async () => {
    const id = newId();
    const observation = await run('final', id, { carState: 'held' });
    expect(observation).toMatchObject({ status: 'failed', effect: 'partial' });
    expect(observation.error.message).toContain('The effect of hotel stays');
    expect(effects(id)).toEqual([...stepNames, 'car.undo', 'flight.undo']);
  });

  test('stop before a step that reads a value which is not there', async () => {
    const id = newId();
    const { error, effect } = await run('misread', id);
    expect([error.code, effect, effects(id)]).toEqual([
      'evidence_unavailable',
      'none',
      ['flight', 'flight.undo'],
    ]);
  });

  test('do not begin when a later one lacks its secret', async () => {
    const id = newId();
    expect(await run('locked', id)).toMatchObject({ status: 'rejected', error: { code: 'secret_missing' } });
    expect(effects(id)).toEqual([]);
  });

  test("run the caller's checks before the first and after the last", async () => {
    const check = (path, status) => ({
      probe: httpAction(`http://bare.test${path}`),
      expect: { '$.status': status },
    });
    const [before, after] = [newId(), newId()];
    const refused = await run('trip', before, {}, { preconditions: [check('/orders/0', 200)] });
    expect([refused.error.code, effects(before)]).toEqual(['precondition_failed', []]);
    const expectedEvidence = [check('/orders/{{steps.flight.body.id}}', 404)];
    const { evidence } = await run('trip', after, {}, { expectedEvidence });
    expect(evidence.filter(({ passed }) => !passed)).toMatchObject([{ actual: { '$.status': 200 } }]);
    expect(effects(after)).toEqual(ALL_UNDONE);
    await expect(run('trip', newId(), {}, { preconditions: expectedEvidence })).rejects.toThrow(
      /has not run by then/,
    );
  });

  test('pass over an id that a caller has taken or cancelled', async () => {
    const id = newId();
    await stack().execute({ ...order('bare', newId()), operationId: `${id}.hotel` });
    await expect(stack().client.cancel(`${id}.car`)).rejects.toThrow();
    const { status, steps } = await run('trip', id);
    expect([status, effects(id)]).toEqual(['verified', stepNames]);
    expect(steps.map(({ operationId }) => operationId.slice(id.length))).toEqual([
      '.flight',
      '.hotel~2',
      '.car~2',
    ]);
  });

  test("answer a runtime's own workflow", async () => {
    const id = newId();
    const { status } = await temporal.execute(await stack().ticketed(callOf('trip', id)));
    expect([status, effects(id)]).toEqual(['verified', stepNames]);
  });
});

describe('an unknown step', () => {
  test('holds the rest, which goes on once a person has resolved it, even after the ticket has expired', async () => {
    const id = newId();
    plan(id, 'hotel', mishaps.dropAnswer);
    const request = await stack().ticketed(callOf('unsure', id), '3s');
    const held = await stack().execute(request);
    expect(held).toMatchObject({ status: 'unknown', effect: 'unknown', error: { code: 'answer_lost' } });
    expect(held.error.message).toMatch(/step hotel.*writ resolve/);
    expect(statusesOf(held)).toEqual(['verified', 'unknown', 'skipped']);
    expect((await stack().client.reconcile(id)).status).toBe('unknown');
    await expect(resolve(id, 'applied')).rejects.toThrow(/--result/);
    expect(await stack().client.sweep()).toMatchObject({ restarted: 0 });

    const { ticket } = await stack().client.record(id);
    // A ticket is good for five seconds past its end, to allow for clock skew.
    await sleep((ticket.exp + 6) * 1000 - Date.now());
    expect(effects(id)).toEqual(['flight', 'hotel']);
    const result = JSON.stringify(asSeen(id, 'hotel').result);
    expect(
      await stack().json(['resolve', id, '--effect', 'applied', '--reason', 'seen', '--result', result]),
    ).toMatchObject({ code: 0, status: 'verified', effect: 'applied', effectBasis: 'stated' });
    expect([effects(id), orderOf(id, 'car').hotel]).toEqual([stepNames, orderOf(id, 'hotel').id]);
  });

  test('that had no effect has the earlier ones undone', async () => {
    const id = newId();
    plan(id, 'hotel', mishaps.dropRequest);
    await run('unsure', id);
    await resolve(`${id}.hotel`, 'none');
    expect(await stack().client.wait(id)).toMatchObject({ status: 'failed', effect: 'none' });
    expect(effects(id)).toEqual(['flight', 'flight.undo']);
  });

  test('that its lookup finds later lets the rest go on with no call', async () => {
    const id = newId();
    const book = shop.of(`${id}.hotel`);
    plan(id, 'hotel', (send) => {
      book.onLookup = mishaps.answers(503);
      mishaps.dropAnswer(send);
    });
    expect((await run('trip', id)).status).toBe('unknown');
    book.onLookup = undefined;
    expect([(await stack().final(id)).status, effects(id)]).toEqual(['verified', stepNames]);
  });

  test('is followed by nothing once the ticket is revoked, until `writ compensate`', async () => {
    const id = newId();
    plan(id, 'hotel', mishaps.dropAnswer);
    await run('unsure', id);
    await stack().client.revokeTicket((await stack().client.record(id)).ticket.jti);
    const ended = await resolve(id, 'applied', asSeen(id, 'hotel'));
    expect(ended).toMatchObject({ status: 'cancelled', effect: 'partial' });
    expect([ended.error.message, effects(id)]).toEqual([
      expect.stringContaining('writ compensate'),
      ['flight', 'hotel'],
    ]);
    expect(await stack().json(['compensate', id])).toMatchObject({ code: 0, effect: 'applied' });
    expect(effects(id)).toEqual(['flight', 'hotel', 'hotel.undo', 'flight.undo']);
  });
});

describe('a failed undo', () => {
  async function heldAtUndo(...planned) {
    const id = newId();
    plan(id, 'hotel.undo', ...planned);
    const held = await run('trip', id, { carState: 'held' });
    expect(held).toMatchObject({ status: 'unknown', effect: 'partial', error: { code: 'undo_failed' } });
    expect(statusesOf(held)).toEqual(['verified', 'verified failed', 'failed verified']);
    return id;
  }

  test('waits for a person, who can have it tried again', async () => {
    const id = await heldAtUndo(mishaps.answers(403), mishaps.answers(403));
    await stack().client.sweep();
    expect(shop.of(`${id}.hotel.undo`).sends).toHaveLength(1);
    expect((await stack().cli(['ls', '--status', 'unknown'])).stdout).toContain(id);
    expect((await stack().cli(['compensate', id])).stderr).toContain('has not ended');
    expect((await stack().client.reconcile(id)).error.code).toBe('undo_failed');
    const ended = await stack().json(['reconcile', id]);
    expect(ended).toMatchObject({ status: 'failed', effect: 'none' });
    expect([ended.steps[1].undo.operationId, effects(id)]).toEqual([`${id}.hotel.undo-3`, ALL_UNDONE]);
  });

  test.each([
    ['', 'none'],
    ['.hotel.undo', 'applied'],
  ])('that was done by hand lets the earlier undos run: resolve ID%s as %s', async (suffix, effect) => {
    const id = await heldAtUndo(mishaps.answers(403));
    await resolve(id + suffix, effect);
    expect(await stack().client.wait(id)).toMatchObject({
      status: 'failed',
      effect: 'none',
      effectBasis: 'stated',
    });
    expect(effects(id)).toEqual([...stepNames, 'car.undo', 'flight.undo']);
  });

  test('that had an effect is never sent again', async () => {
    const id = await heldAtUndo(({ apply, ...send }) =>
      mishaps.none({ ...send, apply: () => Object.assign(apply(), { state: 'held' }) }),
    );
    expect((await stack().client.reconcile(id)).error.code).toBe('undo_failed');
    expect(await resolve(id, 'partial')).toMatchObject({ status: 'failed', effect: 'partial' });
    expect(effects(id)).toEqual(ALL_UNDONE.slice(0, -1));
    expect(await stack().json(['compensate', id])).toMatchObject({ effect: 'partial' });
    expect([effects(id), shop.of(`${id}.hotel.undo`).sends.length]).toEqual([ALL_UNDONE, 1]);
  });
});

describe('a call with steps', () => {
  test('that is cancelled stops its command, and undoes the earlier steps', async () => {
    const id = newId();
    await stack().client.submit(callOf('scripted', id));
    const printed = () => stack().client.output(`${id}.wait`, { stdout: 0, stderr: 0 }, '1s');
    await eventually('the command', () =>
      printed().then(
        ({ chunks }) => chunks.length,
        () => false,
      ),
    );
    const cancelled = await stack().client.cancel(id, '60s');
    expect([cancelled.status, ...statusesOf(cancelled)]).toEqual([
      'cancelled',
      'verified verified',
      'cancelled',
    ]);
    expect(cancelled.steps[1].result.stdout.text).toBe(`${orderOf(id, 'flight').id}\n`);
    expect(effects(id)).toEqual(['flight', 'flight.undo']);
  });

  test('holds its key until all is undone, by a failure or by `writ compensate`', async () => {
    const [note, failed, first, second] = [newId(), newId(), newId(), newId()];
    await run('once', failed, { note, carState: 'held' });
    expect((await run('once', first, { note })).status).toBe('verified');
    expect(await run('once', newId(), { note })).toMatchObject({ operationId: first, duplicate: true });
    expect((await stack().cli(['compensate', `${first}.hotel`])).stderr).toContain(`a part of ${first}`);
    const undo = await stack().json(['compensate', first]);
    expect(undo).toMatchObject({ operationId: `${first}.undo`, status: 'verified', effect: 'applied' });
    expect(await stack().json(['compensate', first])).toEqual(undo);
    expect([effects(first), (await stack().client.get(first)).undoneBy]).toEqual([
      ALL_UNDONE,
      undo.operationId,
    ]);
    await run('once', second, { note });
    expect(effects(second)).toEqual(stepNames);
  });

  test('is undone only by the request that Writ built', async () => {
    const id = newId();
    await run('trip', id);
    const request = await stack().client.compensationOf(id);
    await expect(stack().execute({ ...request, operationId: newId() })).rejects.toThrow(
      /not the compensation/,
    );
    expect(effects(id)).toEqual(stepNames);
  });

  test('is one MCP tool, whose repeat is a duplicate until the caller writes there again', async () => {
    const subject = newId();
    const { call } = await mcpSession(stack(), '--subject', subject);
    const first = await call('capability_trip', {});
    expect(statusesOf(first)).toEqual(['verified', 'verified', 'verified']);
    expect(await call('capability_trip', {})).toMatchObject({
      operationId: first.operationId,
      duplicate: true,
    });
    await stack().execute(order('bare', newId(), { identity: { subject } }));
    expect((await call('capability_trip', {})).error.message).toContain('repeatOf');
    expect(effects(first.operationId)).toEqual(stepNames);
  });

  test('takes one approval, which shows and covers each step and undo, at a target for capabilities only', async () => {
    const id = newId();
    const { approvalId } = (await run('paid', id, { carState: 'held' })).error;
    const approver = stack().clientWith(await stack().client.createToken('approver', 'on-call'));
    const { routes } = await approver.approvals.get(approvalId);
    expect(routes.map(({ actionPayload }) => actionPayload.json.ref.slice(id.length + 1))).toEqual([
      ...stepNames,
      ...stepNames.map((name) => `${name}.undo`),
    ]);
    expect(effects(id)).toEqual([]);
    await approver.approvals.approve(approvalId);
    expect(await run('paid', id, { carState: 'held' })).toMatchObject({ status: 'failed', effect: 'none' });
    expect(effects(id)).toEqual(ALL_UNDONE);
  });

  test('is denied when policy denies only an undo', async () => {
    writeFileSync(join(stack().home, 'policy.cedar'), policy);
    const file = join(stack().folder, 'cases.json');
    const asking = (subject) => callOf('refundable', 'any', {}, { identity: { subject } });
    const cases = [
      { request: asking('intern'), expect: 'deny' },
      { request: asking('clerk'), expect: 'allow' },
    ];
    writeFileSync(file, JSON.stringify(cases));
    stack().configure({ ...config(), policy: { files: ['policy.cedar'] } });
    expect(await stack().cli(['policy', 'test', file])).toMatchObject({ code: 0 });
  });
});
