import { randomUUID } from 'node:crypto';
import { readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { processesOfVm } from '../support/microvm.js';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { pauseOn, workloadsWith } from '../support/workloads.js';

const DOWN_FOR_MS = 20_000;

/** The host's pid of the first process in a process's PID namespace. */
function firstProcessAbove(pid) {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  return /^NSpid:.*\t1$/m.test(status) ? pid : firstProcessAbove(Number(/^PPid:\t(\d+)/m.exec(status)[1]));
}

onEveryProvider((stack, setup) => {
  /** The host's own record of each start of this operation: a supervisor's pid, or the agent that was sent it. */
  async function startsOf(operationId) {
    const { provider, sandboxId } = (await stack().client.record(operationId)).placement;
    return stack()
      .markers()
      .filter((name) => name.startsWith(`${sandboxId}.`))
      .map((name) => readlinkSync(join(stack().home, 'sandboxes', provider, 'markers', name)))
      .filter((owner) => owner !== 'killed');
  }

  test('twenty concurrent sends of one operationId run once', async () => {
    const request = await stack().ticketed(shell('cat /proc/sys/kernel/random/uuid; sleep 1'));
    const before = stack().markers().length;
    const answers = await Promise.all(
      Array.from({ length: 20 }, () => stack().http('POST', '/v1/operations?wait=2m', request)),
    );
    expect(
      new Set(answers.map(({ status, body }) => `${status} ${body.status} ${body.result.stdout.text}`)).size,
    ).toBe(1);
    expect(answers[0].body.status).toBe('completed');
    expect(stack().markers().length - before).toBe(1);
  });

  test('nothing survives a cancel', async () => {
    const seconds = uniqueSeconds(600);
    const stubborn = `trap "" TERM INT HUP; setsid sleep ${seconds} & (nohup sleep ${seconds} >/dev/null 2>&1 &); sleep 0.3`;
    const id = await stack().begin(`${stubborn}; echo go; sleep ${seconds}; touch late`, {
      artifacts: ['late'],
    });
    expect((await workloadsWith(stack(), seconds)).length).toBeGreaterThanOrEqual(2);
    const observation = await stack().client.cancel(id, '2m');
    expect(await workloadsWith(stack(), seconds)).toEqual([]);
    expect(observation).toMatchObject({
      status: 'cancelled',
      effect: 'partial',
      artifacts: [],
      result: { stdout: { text: 'go\n' } },
    });
  });

  test('nothing survives a cancel that races the start', async () => {
    const calm = Date.now();
    await stack().execute(shell('true'));
    const startMs = Date.now() - calm;
    const seconds = uniqueSeconds(600);
    for (let step = 0; step <= 12; step++) {
      const request = await stack().ticketed(shell(`sleep ${seconds}`));
      const [{ body }] = await Promise.all([
        stack().http('POST', '/v1/operations?wait=2m', request),
        sleep((startMs * step) / 10).then(() =>
          stack().http('POST', `/v1/operations/${request.operationId}/cancel`),
        ),
      ]);
      expect(body.status).toBe('cancelled');
      expect(await workloadsWith(stack(), seconds)).toEqual([]);
      if ((await startsOf(request.operationId)).length === 0) expect(body.effect).toBe('none');
      await stack().released(request.operationId);
    }
    expect(await workloadsWith(stack(), seconds)).toEqual([]);
  });

  test('a cancel that comes before its request holds', async () => {
    const operationId = randomUUID();
    expect((await stack().http('POST', `/v1/operations/${operationId}/cancel`)).status).toBe(404);
    expect(await stack().execute(shell('true', { operationId }))).toMatchObject({
      status: 'cancelled',
      effect: 'none',
    });
    expect(await startsOf(operationId)).toEqual([]);
  });

  test('a worker killed mid-command comes back, attaches, and reports the one true run', async () => {
    const pause = pauseOn(setup);
    const id = await stack().begin(
      `echo run >> runs; ${pause.command} & sleep 0.2; echo before; wait; echo after; exit 7`,
      { artifacts: ['runs'] },
    );
    await stack().crash('worker');
    await pause.end();
    const observation = await stack().client.wait(id);
    expect(observation).toMatchObject({
      status: 'failed',
      result: { exitCode: 7, stdout: { text: 'before\nafter\n' } },
    });
    expect((await stack().bytesOf(observation.artifacts[0].uri)).toString()).toBe('run\n');
    expect(await startsOf(id)).toHaveLength(1);
  });

  test('with the stack down a workload goes on, its time limit holds, and its files are saved later', async () => {
    const [persistent, limited] = [uniqueSeconds(600), uniqueSeconds(600)];
    const goesOn = await stack().begin(`sleep ${persistent} & sleep 0.2; echo go; wait`);
    const timesOut = await stack().begin(`echo kept > f; sleep ${limited} & sleep 0.2; echo go; wait`, {
      timeoutMs: 6000,
      artifacts: ['f'],
    });
    await stack().cli(['down']);
    // The host cannot see into a VM, so there the command's recorded duration shows that the limit held.
    if (setup === 'microvm') await sleep(DOWN_FOR_MS);
    else {
      await eventually('the time limit', () => processesWith(limited).length === 0);
      expect(processesWith(persistent)).toHaveLength(1);
    }
    await stack().up();
    expect(await stack().client.wait(timesOut)).toMatchObject({
      error: { code: 'timeout' },
      artifacts: [{ path: 'f' }],
    });
    if (setup === 'microvm')
      expect((await stack().client.record(timesOut)).usage.wallMs).toBeLessThan(DOWN_FOR_MS);
    expect(await stack().client.cancel(goesOn, '2m')).toMatchObject({ status: 'cancelled' });
    expect(await workloadsWith(stack(), persistent)).toEqual([]);
  });

  test('when its supervisor dies, an action is unknown, stopped, saved and not run again', async () => {
    const seconds = uniqueSeconds(600);
    const id = await stack().begin(`echo kept > f; sync f; sleep ${seconds} & sleep 0.2; echo go; wait`, {
      artifacts: ['f'],
    });
    const [owner] = await startsOf(id);
    const [vm] = processesOfVm((await stack().client.record(id)).placement.sandboxId).slice(-1);
    process.kill(
      vm ?? (owner.startsWith('agent') ? firstProcessAbove(processesWith(seconds)[0]) : -owner),
      'SIGKILL',
    );
    const { code, stdout } = await stack().cli(['wait', id]);
    expect(code).toBe(5);
    expect(JSON.parse(stdout)).toMatchObject({
      status: 'unknown',
      effect: 'unknown',
      error: { code: 'sandbox_lost' },
      recovery: { sentAt: expect.any(String) },
      // A pod's files go with its agent.
      artifacts: setup === 'kubernetes' ? [] : [{ path: 'f' }],
    });
    expect(await workloadsWith(stack(), seconds)).toEqual([]);
    expect(await startsOf(id)).toHaveLength(1);
  });
});
