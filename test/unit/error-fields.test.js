import { expect, test } from 'vitest';
import { fillActionWithinTime } from '../../dist/request/fill-within-time.js';
import { answerLost, problemOf } from '../../dist/shared/outcome.js';

test('the problem of a lost answer is its whole cause, without the advice', () => {
  const outcome = answerLost('POST', 'the server said: Busy. Try later');
  expect(problemOf(outcome)).toBe('It was sent, and the server said: Busy. Try later');
});

test('a placeholder that cannot be filled has its problem as a field', async () => {
  const action = { actionType: 'shell', actionPayload: { command: 'true', env: { ID: '{{$.id}}' } } };
  await expect(fillActionWithinTime({ owner: 'a' }, action, { operationId: 'x' })).rejects.toMatchObject({
    code: 'evidence_unavailable',
    problem: "{{$.id}} matches 0 values of the action's result",
  });
});
