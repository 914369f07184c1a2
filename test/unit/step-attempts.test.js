import { MockActivityEnvironment } from '@temporalio/testing';
import { expect, test } from 'vitest';
import { createHostActivities } from '../../dist/activities/host.js';
import { StepRunner } from '../../dist/activities/step-runner.js';
import { KeyedMutex } from '../../dist/shared/keyed-mutex.js';

test('of the retries that wait behind a running step, only the latest holds an activity slot', async () => {
  let answer;
  const answered = new Promise((resolve) => {
    answer = () => resolve({ state: 'released' });
  });
  let runs = 0;
  const get = () => {
    runs++;
    return answered;
  };
  const deps = { mutex: new KeyedMutex(), ledger: { operations: { get } } };
  const { release } = createHostActivities(deps, new StepRunner(deps, new AbortController().signal));
  const attempt = (activityId) => new MockActivityEnvironment({ activityId }).run(release, 'key');

  const running = attempt('1');
  await expect.poll(() => runs).toBe(1);
  const other = attempt('2');
  const retries = [attempt('1'), attempt('1'), attempt('1')];
  const latest = retries.pop();
  await Promise.all(
    retries.map((retry) =>
      expect(retry).rejects.toMatchObject({ message: expect.stringContaining('later'), nonRetryable: false }),
    ),
  );
  answer();
  await Promise.all([running, other, latest]);
  expect(runs).toBe(3);
});
