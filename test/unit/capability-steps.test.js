import { expect, test } from 'vitest';
import { capabilitySchema, routesOf } from '../../dist/request/capabilities.js';
import { fillCheck } from '../../dist/request/placeholders.js';
import { parseRequest, parseRoute } from '../../dist/request/request.js';
import { filledRouteOf } from '../../dist/request/step-routes.js';
import { fitObservation } from '../../dist/shared/fit-observation.js';
import { jsonBytes } from '../../dist/shared/json.js';
import { limits } from '../../dist/shared/limits.js';
import { validate } from '../../dist/shared/validate.js';

const http = (path, more) => ({
  actionType: 'http',
  actionPayload: { url: `http://shop.test${path}`, ...more },
});
const post = (json, path = '/') => http(path, { method: 'POST', json });
const shell = (actionPayload) => ({ actionType: 'shell', actionPayload });
const found = (path) => ({ probe: http(path), expect: { '$.status': 200 } });
const first = { name: 'a', action: post({}) };
const second = (more) => ({ steps: [first, { name: 'b', action: post({}), ...more }] });
const parse = (capability) => validate(capabilitySchema, capability, 'invalid_config', 'It');

test.each([
  [
    second({ action: post('{{steps.c.body}}') }),
    /steps\[1\].action.actionPayload.json: .* names no step \(there are: a, b\)/,
  ],
  [second({ action: post('{{steps.b.body}}') }), /reads b, which has not run by then/],
  [second({ recovery: { lookup: found('/{{steps.b.body.id}}') } }), /lookup.* has not run by then/],
  [
    {
      steps: [
        { ...first, expectedEvidence: [found('/{{steps.b.status}}')] },
        { ...first, name: 'b' },
      ],
    },
    /has not run/,
  ],
  [second({ action: post('{{steps.a}}') }), /names no part of the result/],
  [second({ action: post('{{steps.a.body[}}') }), /is not a path/],
  [second({ action: post('{{step.a.body}}') }), /unknown placeholder/],
  [second({ action: post('{{$.body.id}}') }), /has no result yet/],
  [second({ action: post('{{input.id}}') }), /names no field of the input/],
  [second({ action: shell({ command: 'echo {{steps.a.body.id}}' }) }), /cannot be program text/],
  [second({ action: shell({ argv: ['sh', '-c', '{{steps.a.rows[0]}}'] }) }), /cannot be program text/],
  [second({ name: 'a' }), /steps\[1\].name: is the name of an earlier step/],
  [second({ name: 'undo' }), /is the name of an undo/],
  [second({ name: 'a.b' }), /must be a letter/],
  [second({ recovery: { lookup: found('/{{operationId}}') } }), /never sends/],
  [second({ environment: { id: 'box' } }), /persistent environment/],
  [{ steps: [] }, /lists no step/],
  [{ steps: Array.from({ length: 17 }, (_, at) => ({ ...first, name: `s${at}` })) }, /more than 16 steps/],
  [{ steps: [first], action: post({}) }, /exactly one of action, routes and steps/],
  [{ steps: [first], recovery: { compensation: post({}) } }, /give each step its own/],
  [{ steps: [first], preconditions: [found('/{{steps.a.status}}')] }, /has not run by then/],
  [{ action: post('{{steps.a.body}}') }, /only a capability with `steps`/],
])('mistake %# in a definition is refused', (capability, message) => {
  expect(() => parse(capability)).toThrow(message);
});

test('a step and its undo are filled from their templates, with values as data', async () => {
  const compensation = post({ a: '{{steps.a.body.id}}', b: '{{steps.b.body.id}}', own: '{{$.body.id}}' });
  const capability = parse(
    second({ action: post('{{steps.a.body.n}}', '/{{steps.a.body.id}}'), recovery: { compensation } }),
  );
  const sent = { operationId: 'op', actionType: 'capability', actionPayload: { name: 'c' } };
  const [, step, undo] = await routesOf('t', sent, parseRequest(sent), { c: capability });
  const results = { a: { body: { id: '../{{operationId}}', n: 2 } }, b: { body: { id: 7 } } };
  const fill = async (route, given = results) =>
    (await filledRouteOf({ owner: 't' }, route, given)).actionPayload;
  expect(step.actionPayload.url).toBe('http://shop.test/{{steps.a.body.id}}');
  expect(await fill(step)).toMatchObject({ url: 'http://shop.test/..%2F%7B%7BoperationId%7D%7D', json: 2 });
  expect((await fill(undo)).json).toEqual({ a: '../{{operationId}}', b: 7, own: 7 });
  await expect(fill(step, { a: {} })).rejects.toThrow(/matches 0 values of the result of step a/);
});

test("outside a capability with steps, a command's {{steps.NAME.path}} is text, and a target's is refused", () => {
  const text = `\${{ steps.build.outputs.tag }}`;
  const request = (check) => ({ operationId: 'op', ...post({}), expectedEvidence: [check] });
  const check = { probe: shell({ command: `grep '${text}' ci.yaml` }), expect: { '$.stdout.text': text } };
  const filled = fillCheck(parseRoute(request(check)).expectedEvidence[0], { operationId: 'op' });
  expect(filled).toMatchObject(check);
  expect(() => parseRoute(request(found('/{{steps.a.id}}')))).toThrow(/only a capability with `steps`/);
});

test('an Observation with the most steps, each with a large result, fits and lists them all', () => {
  const long = 'x'.repeat(50_000);
  const run = {
    operationId: 'o'.repeat(200),
    status: 'failed',
    summary: long,
    error: { code: 'http_error', message: long },
  };
  const result = Object.fromEntries(Array.from({ length: 16 }, (_, at) => [`field${at}`, long]));
  const steps = Array.from({ length: limits.capabilitySteps }, (_, at) => ({
    name: `s${at}`,
    ...run,
    result,
    undo: run,
  }));
  const fitted = fitObservation({ summary: '', evidence: [], artifacts: [], blocked: [], steps });
  expect(jsonBytes(fitted)).toBeLessThan(limits.observationBytes);
  expect(fitted.steps).toHaveLength(steps.length);
});
