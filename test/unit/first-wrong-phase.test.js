import { expect, test } from 'vitest';
import { firstWrongPhase } from '../../dist/shared/first-wrong-phase.js';

const ALL = ['admit', 'prepare', 'execute', 'persist', 'verify', 'settle'];
const failure = (code) => ({ error: { code } });

test.each([
  ['a success', {}, true, ALL, undefined],
  ['a failed check', failure('evidence_failed'), true, ALL, 'verify'],
  ['a failed command', failure('exit_nonzero'), true, ALL, 'execute'],
  ['a lost answer that was resolved', { recovery: {} }, true, ALL, 'execute'],
  [
    'a lost answer, then a failed check',
    { recovery: {}, ...failure('evidence_failed') },
    true,
    ALL,
    'execute',
  ],
  ['a sandbox that was not made', failure('provision_failed'), false, ['admit', 'prepare'], 'prepare'],
  ['a cancel in the queue', failure('cancelled'), false, ['admit', 'settle'], 'admit'],
])('the first wrong phase of %s', (_, observation, hasStarted, phases, expected) => {
  const timeline = phases.map((phase) => ({ phase }));
  expect(firstWrongPhase(observation, hasStarted, timeline)).toBe(expected);
});
