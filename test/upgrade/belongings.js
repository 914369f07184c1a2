// What a user may have at an upgrade. Each function makes one thing with the old release, and returns the check
// to run on the new one. `before` and `after` are the two stacks, which share a home.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { allowing } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { change, shell } from '../support/stack.js';
import { httpAction, mishaps, order } from '../support/targets/shop.js';

const SECRET = 'a-secret-from-before-the-upgrade';

export async function completed(stack, request) {
  const observation = await stack.execute(request);
  assert.equal(observation.status, 'completed', JSON.stringify(observation));
  return observation;
}

export const outputIn = async (stack, id, command) =>
  (await completed(stack, shell(command, { environment: { id } }))).result.stdout.text;

/** A command that places one order, and then runs until the shop says that the upgrade is over. */
const longCommand = (operationId) =>
  allowing(
    ['bare'],
    `curl -sf -o /dev/null -d '{"ref":"${operationId}"}' http://bare.test/orders; echo before
     until curl -sf -m 5 -o /dev/null http://bare.test/upgraded; do sleep 0.2; done; echo after`,
    { operationId },
  );

export const hasBegun = (stack, operationId) =>
  eventually(`the output of ${operationId}`, () =>
    stack.client.output(operationId, { stdout: 0, stderr: 0 }, '1s').then(
      ({ chunks }) => chunks.length > 0,
      () => false,
    ),
  );

function assertRanOnce(shop, { operationId, status, result }) {
  assert.deepEqual(
    [status, result.stdout.text, shop.of(operationId).sends.length],
    ['completed', 'before\nafter\n', 1],
  );
}

const longOperationIn = (workflow, taskQueue) => async (context) => {
  const { before, shop, temporal } = context;
  const request = await before.ticketed(longCommand(workflow));
  const handle = await temporal.workflow.start(workflow, {
    workflowId: workflow,
    taskQueue,
    args: [request],
  });
  await hasBegun(before, workflow);
  return async () => assertRanOnce(shop, await handle.result());
};

export const belongings = {
  async 'a receipt, an artifact and the audit log'({ before }) {
    const made = await completed(before, shell('echo kept > a', { operationId: 'done', artifacts: ['a'] }));
    const receipt = await before.client.receipt('done');
    writeFileSync(join(before.folder, 'key.pem'), (await before.cli(['audit', 'key'])).stdout);
    return async (after) => {
      const kept = await after.client.get('done');
      for (const [field, value] of Object.entries(made)) assert.deepEqual(kept[field], value, field);
      assert.equal(String(await after.bytesOf(made.artifacts[0].uri)), 'kept\n');
      assert.deepEqual(await after.client.receipt('done'), receipt);
      for (const command of [
        'receipt get done --out proof',
        'receipt verify proof --key key.pem',
        'audit verify',
      ]) {
        const { code, stderr } = await after.cli(command.split(' '));
        assert.equal(code, 0, stderr);
      }
    };
  },

  async 'a secret'({ before, shop }) {
    await before.client.setSecret('shop-token', SECRET);
    return async (after) => {
      await completed(after, order('secured', 'with-secret'));
      assert.equal(shop.of('with-secret').sends[0].headers.authorization, SECRET);
    };
  },

  async 'a template'({ before }) {
    await completed(before, {
      actionType: 'template',
      actionPayload: { name: 'app', setup: ['echo built > b'] },
    });
    return async (after) => {
      const { result } = await completed(after, shell('cat b', { environment: { templateRef: 'app@1' } }));
      assert.equal(result.stdout.text, 'built\n');
    };
  },

  async 'a live environment with a server in it'({ before }) {
    const start = `echo started >> starts; python3 -m http.server 3000 --bind 127.0.0.1`;
    const readiness = [
      { probe: { actionType: 'tcp', actionPayload: { port: 3000 } }, expect: { '$.open': true } },
    ];
    await completed(before, change('live', 'create', { start, readiness }));
    return async (after) => {
      const served = await completed(after, {
        ...httpAction('http://localhost:3000/starts'),
        environment: { id: 'live' },
      });
      assert.equal(served.result.status, 200);
      assert.equal(await outputIn(after, 'live', 'cat starts'), 'started\n');
      await completed(after, change('live', 'destroy'));
    };
  },

  async 'a paused environment'({ before }) {
    await completed(before, change('paused', 'create'));
    await outputIn(before, 'paused', 'echo saved > work');
    await completed(before, change('paused', 'pause'));
    return async (after) => {
      await completed(after, change('paused', 'resume'));
      assert.equal(await outputIn(after, 'paused', 'cat work'), 'saved\n');
      await completed(after, change('paused', 'destroy'));
    };
  },

  async 'an unknown outcome'({ before, shop, temporal }) {
    shop.of('lost').plan.push(mishaps.dropAnswer);
    assert.equal((await before.execute(order('bare', 'lost'))).status, 'unknown');
    const { reconciliationId } = (await before.client.record('lost')).placement;
    return async (after) => {
      assert.equal((await after.execute(order('bare', 'lost'))).status, 'unknown');
      await after.client.reconcile('lost');
      await after.client.sweep();
      const open = [];
      const query = 'WorkflowType = "reconciliation" AND ExecutionStatus = "Running"';
      for await (const { workflowId } of temporal.workflow.list({ query })) open.push(workflowId);
      assert.deepEqual(
        open.filter((id) => id.includes(reconciliationId)),
        [reconciliationId],
      );
      await eventually('its details', () =>
        temporal.workflow
          .getHandle(reconciliationId)
          .query('__temporal_workflow_metadata')
          .then(
            ({ currentDetails }) => currentDetails?.includes('bare.test/orders'),
            () => false,
          ),
      );
      await after.client.resolve('lost', { effect: 'applied', reason: 'The shop has the order' });
      const { status, effect } = await after.final('lost');
      assert.deepEqual([status, effect, shop.of('lost').sends.length], ['completed', 'applied', 1]);
    };
  },

  async 'a pending approval'({ before, shop }) {
    const { approvalId } = (await before.client.submit(order('bank', 'risky'))).error;
    const token = await before.client.createToken('approver', 'on-call');
    return async (after) => {
      assert.equal(shop.of('risky').sends.length, 0);
      await after.clientWith(token).approvals.approve(approvalId);
      await completed(after, order('bank', 'risky'));
      assert.equal(shop.of('risky').sends.length, 1);
    };
  },

  async 'a running command'({ before, shop }) {
    await before.client.submit(longCommand('running'));
    await hasBegun(before, 'running');
    return async (after) => assertRanOnce(shop, await after.final('running'));
  },

  'a parent workflow that waits for its Observation': longOperationIn('parent', 'runtime'),

  'a Temporal client that waits for its Observation': longOperationIn('execution', 'writ'),
};
