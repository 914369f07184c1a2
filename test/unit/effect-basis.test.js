import { expect, test } from 'vitest';
import { basisOf } from '../../dist/shared/effect-basis.js';
import { basisOfStored } from '../../dist/stores/ledger/operations/stored-basis.js';

const passed = { passed: true };
const failed = { passed: false };

test.each([
  ['no effect is observed', { effect: 'none' }, [], 'observed'],
  ["a target's refusal is only reported", { effect: 'none', basis: 'reported' }, [], 'reported'],
  ['an effect with no evidence is reported', { effect: 'applied' }, [], 'reported'],
  ['an effect whose checks all pass is observed', { effect: 'applied' }, [passed, passed], 'observed'],
  ['one failed check leaves the effect reported', { effect: 'applied' }, [passed, failed], 'reported'],
  ['checks do not confirm a partial effect', { effect: 'partial' }, [passed], 'reported'],
])('%s', (_, outcome, evidence, basis) => {
  expect(basisOf(outcome, evidence)).toBe(basis);
});

test.each([
  ['person', 'stated'],
  ['lookup', 'observed'],
  ['target', 'observed'],
  ['cancel', 'observed'],
  ['resend', 'reported'],
])('a doubt that ended by %s gives the basis %s', (by, basis) => {
  expect(basisOf({ effect: 'applied' }, [], { by, effect: 'applied' })).toBe(basis);
});

test('a resolution to another effect does not set the basis', () => {
  expect(basisOf({ effect: 'unknown' }, [], { by: 'person', effect: 'applied' })).toBe('reported');
});

test.each([
  ['http_error', 'reported'],
  ['tool_error', 'reported'],
  ['precondition_failed', 'observed'],
])('a stored Observation with no basis, no effect and the error %s is %s', (code, basis) => {
  expect(basisOfStored({ effect: 'none', error: { code }, evidence: [] })).toBe(basis);
});
