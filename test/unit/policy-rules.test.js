import { describe, expect, test } from 'vitest';
import { CedarPolicy } from '../../dist/policy/cedar-policy.js';
import { asCedar, asDecimals } from '../../dist/policy/cedar-values.js';
import { questionsOf } from '../../dist/policy/questions.js';
import { parseRequest } from '../../dist/request/request.js';

const PERMIT = 'permit (principal, action, resource);';
const shell = (command) => ({ actionType: 'shell', actionPayload: { command } });
const requestOf = (command, more) => parseRequest({ operationId: 'op', ...shell(command), ...more });
const withProbe = (command) =>
  requestOf('true', { expectedEvidence: [{ probe: shell(command), expect: { '$.exitCode': 0 } }] });
const policyOf = (text) => new CedarPolicy({ files: [{ name: 'rules.cedar', text }] }, {});
const verdictOf = (rule, request) =>
  policyOf(PERMIT + rule).decide([request], {
    identity: { tenant: 'acme', subject: 'agent' },
    ttlSeconds: 60,
  }).verdict;

describe("an operator's rule", () => {
  const forbid = 'forbid (principal, action, resource) when { context.command like "rm *" }';

  test('denies only what it matches, in the action or in a probe', () => {
    expect(verdictOf(`${forbid};`, requestOf('ls'))).toBe('allow');
    expect(verdictOf(`${forbid};`, requestOf('rm a'))).toBe('deny');
    expect(verdictOf(`${forbid};`, withProbe('rm a'))).toBe('deny');
  });

  test('asks for approval if an approval would lift it', () => {
    expect(verdictOf(`${forbid} unless { context.approved };`, requestOf('rm a'))).toBe('approval');
  });

  test('denies when it cannot be evaluated', () => {
    const rule = 'forbid (principal, action, resource) when { context.input.missing == 1 };';
    expect(verdictOf(rule, requestOf('ls'))).toBe('deny');
  });

  test.each([
    ['forbid (principal, action == Action::"shel", resource);', 'Action::"shel"'],
    ['forbid (principal, action, resource) when { context.comand == "" };', 'context.comand'],
  ])('is refused for a misspelt name: %s', (rule, name) => {
    expect(() => policyOf(PERMIT + rule)).toThrow(name);
  });
});

test('the action and each probe are separate questions', () => {
  expect(questionsOf(withProbe('test -f out'), {})).toMatchObject([
    { part: 'action', target: 'sandbox', command: 'true' },
    { part: 'probe', target: 'sandbox', command: 'test -f out' },
  ]);
});

test("a caller's data reaches Cedar only as data", () => {
  expect(asCedar({ __entity: 1, gone: null, price: 1.5, list: [1, null] })).toEqual({
    ___entity: 1,
    price: '1.5',
    list: [1],
  });
});

test('an amount too large for a Cedar decimal is capped, not dropped', () => {
  expect(asDecimals({ amount: 1e30 })).toEqual({
    amount: { __extn: { fn: 'decimal', arg: '922337203685477.0000' } },
  });
});
