import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { Worker } from '@temporalio/worker';
import { expect, test } from 'vitest';
import { eventually, processesWith, ROOT, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell, succeeds, workspace } from '../support/stack.js';
import { textOfHistory, useTemporal } from '../support/temporal.js';

const stack = useStack(() => ({
  env: { WRIT_FAULTS: new URL('../support/fail-first-release.js', import.meta.url).href },
}));
const temporal = useTemporal(stack);
const unique = 'cat /proc/sys/kernel/random/uuid';

async function historyOf(operationId) {
  const handle = temporal
    .client()
    .workflow.getHandle((await stack().client.record(operationId)).placement.workflowId);
  await handle.result();
  return handle.fetchHistory();
}

const activitiesIn = ({ events }) =>
  events.flatMap((event) => event.activityTaskScheduledEventAttributes?.activityType.name ?? []);

/** Local activities and regular ones. A slow step begins as the first and goes on as the second, and counts once. */
function stepsIn({ events }) {
  const names = events.flatMap((event) => {
    const marker = event.markerRecordedEventAttributes?.details.data.payloads[0].data;
    return marker ? JSON.parse(Buffer.from(marker)).activity_type : activitiesIn({ events: [event] });
  });
  return names.filter((name, at) => name !== names[at - 1]);
}

test('workflows under any ids, and the gateway, share one run of a request', async () => {
  const request = await stack().ticketed(shell(`${unique}; sleep 1`));
  const answers = await Promise.all([
    temporal.execute(request),
    temporal.execute(request),
    stack().execute(request),
  ]);
  expect(answers[0].status).toBe('completed');
  expect([...answers, await temporal.execute(request)]).toEqual(Array(4).fill(answers[0]));
});

test('one workflow id can serve different requests', async () => {
  const workflowId = randomUUID();
  for (const word of ['one', 'two']) {
    const handle = await temporal.start(await stack().ticketed(shell(`printf ${word}`)), workflowId);
    expect((await handle.result()).result.stdout.text).toBe(word);
  }
});

test.each([undefined, 'text', { operationId: 'x', actionType: 'shell' }, { submissionId: 'none' }])(
  'the input %j is rejected, and does not stall',
  async (input) => {
    expect(await temporal.execute(input)).toMatchObject({
      status: 'rejected',
      error: { code: 'invalid_request' },
    });
  },
);

test.each([
  ["Temporal's own cancel", (first) => first.cancel()],
  ['the cancel signal', (first) => first.signal('cancel')],
  [
    'a cancel of a workflow that only repeats the request',
    async (_, request) => (await temporal.start(request)).cancel(),
  ],
])('%s stops the real work, and saves what it made', async (_, cancel) => {
  const seconds = uniqueSeconds(600);
  const request = await stack().ticketed(shell(`touch made; sleep ${seconds}`, { artifacts: ['made'] }));
  const handle = await temporal.start(request);
  await eventually('the command', () => processesWith(seconds).length);
  await cancel(handle, request);
  expect(await handle.result()).toMatchObject({ status: 'cancelled', artifacts: [{ path: 'made' }] });
  expect(processesWith(seconds)).toEqual([]);
});

test('a cancel that arrives with the request keeps the command from starting', async () => {
  const markers = stack().markers();
  const handle = await temporal.client().workflow.signalWithStart('execution', {
    workflowId: randomUUID(),
    taskQueue: 'writ',
    args: [await stack().ticketed(shell('true'))],
    signal: 'cancel',
  });
  expect(await handle.result()).toMatchObject({ status: 'cancelled', effect: 'none' });
  expect(stack().markers()).toEqual(markers);
});

test('a reset runs the steps again, but not the command', async () => {
  const request = await stack().ticketed(shell(`${unique}; sleep 1`));
  const handle = await temporal.start(request);
  const first = await handle.result();
  const markers = stack().markers();
  const { events } = await handle.fetchHistory();
  const { runId } = await temporal.client().workflowService.resetWorkflowExecution({
    namespace: 'default',
    workflowExecution: { workflowId: handle.workflowId },
    workflowTaskFinishEventId: events.findLast(
      (event, at) => event.activityTaskScheduledEventAttributes?.activityType.name === 'execute' && at,
    ).activityTaskScheduledEventAttributes.workflowTaskCompletedEventId,
    requestId: randomUUID(),
    reason: 'test',
  });
  expect(await temporal.client().workflow.getHandle(handle.workflowId, runId).result()).toEqual(first);
  expect(stack().markers()).toEqual(markers);
});

test('a release that fails as a local activity is retried as a regular one', async () => {
  const { status } = await stack().execute(shell('true', { operationId: 'stubborn' }));
  expect([status, activitiesIn(await historyOf('stubborn')).at(-1)]).toEqual(['completed', 'release']);
  expect(stack().sandboxes()).not.toContain((await stack().released('stubborn')).placement.sandboxId);
});

test('the history shows each step that had work, holds neither request nor ticket, and replays', async () => {
  const idle = await stack().execute(shell('true'));
  expect(stepsIn(await historyOf(idle.operationId))).toEqual([
    'admit',
    'prepare',
    'execute',
    'settle',
    'release',
  ]);

  const busy = await stack().execute(
    shell('cp a b; sleep 1', {
      ...workspace({ a: 'private words' }),
      artifacts: ['b'],
      expectedEvidence: [succeeds('true')],
    }),
  );
  const history = await historyOf(busy.operationId);
  expect(stepsIn(history)).toEqual(['admit', 'prepare', 'execute', 'persist', 'verify', 'settle', 'release']);
  expect(textOfHistory(history)).toContain(busy.operationId);
  expect(textOfHistory(history)).not.toMatch(/private words|eyJ/);

  const replay = (given) =>
    Worker.runReplayHistory({ workflowBundle: { codePath: join(ROOT, 'dist/workflow-bundle.js') } }, given);
  await replay(history);
  history.events.find(
    (event) => event.activityTaskScheduledEventAttributes,
  ).activityTaskScheduledEventAttributes.activityType.name = 'other';
  await expect(replay(history)).rejects.toThrow(/determinism/i);
});
