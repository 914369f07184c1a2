import { expect, test } from 'vitest';
import { isRoot } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell, succeeds, workspace } from '../support/stack.js';

// Root can delete anything, so only an ordinary user's stack meets folders that resist removal.
const stack = useStack(() => ({ asNobody: isRoot, config: { sandbox: { provider: 'bubblewrap' } } }));

test("removing one probe's sandbox does not damage the next one, which has the same id", async () => {
  const messy = succeeds('mkdir -p /tmp/a/b/c ~/a/b/c /tmp/locked/in && rm a && chmod 0 /tmp/locked');
  const request = () =>
    shell('true', { ...workspace({ a: '' }), expectedEvidence: [messy, messy, messy, messy] });
  const outcomes = [];
  for (let round = 0; round < 5; round++)
    outcomes.push(...(await Promise.all([1, 2, 3].map(() => stack().execute(request())))));
  expect(outcomes.map(({ status, error }) => error ?? status)).toEqual(Array(15).fill('verified'));
});
