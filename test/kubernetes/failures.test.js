import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { openConfiguredLedger } from '../../dist/workers/open-ledger.js';
import { HELPER_IMAGE, IMAGE_CONTENTS } from '../support/docker-engine.js';
import { clusterObstacle } from '../support/kubernetes/cluster.js';
import { NODE_NAME } from '../support/kubernetes/layout.js';
import { useCluster, useStackOn } from '../support/kubernetes/use-cluster.js';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { change, shell } from '../support/stack.js';

const neverStarted = (words) => ({
  status: 'failed',
  effect: 'none',
  error: { code: 'provision_failed', message: expect.stringMatching(words) },
});

const lost = (words) => ({
  status: 'unknown',
  effect: 'unknown',
  error: { code: 'sandbox_lost', message: expect.stringMatching(words) },
  result: { stdout: { text: 'go\n' } },
});

/** Registers a second host that then falls silent, forgets it, and returns its id. */
async function addGoneHost(stack) {
  const home = locateHome(stack.home);
  const { database, ledger } = await openConfiguredLedger(home, loadConfig(home));
  const id = 'a'.repeat(16);
  const startedAt = new Date().toISOString();
  await ledger.hosts.register({ id, name: 'dead', slots: 1, offers: [], isLowOnDisk: false, startedAt });
  await ledger.hosts.mark(await ledger.hosts.find(id), 'away');
  await database.destroy();
  expect(await stack.cli(['host', 'forget', 'dead'])).toMatchObject({ code: 0 });
  return id;
}

describeUnless(clusterObstacle(), 'when a pod fails', () => {
  const cluster = useCluster();
  const { stack, settings, kubectl, apply, pods, podOf } = useStackOn(cluster, {
    nodeTimeout: '2s',
    warmPods: 0,
  });

  /** Starts a long command. `isRunning` asks the node's process list. */
  async function begin(first = ':', more = {}) {
    const seconds = uniqueSeconds(900);
    const id = await stack().begin(`sleep ${seconds} & sleep 0.2; echo go; ${first}; wait`, more);
    return { id, name: (await podOf(id))?.metadata.name, isRunning: () => processesWith(seconds).length > 0 };
  }
  const outcomeOf = (id) =>
    eventually(
      'an outcome',
      async () => {
        const observation = await stack().client.get(id, '1s');
        return observation.status !== 'running' && observation;
      },
      150_000,
    );
  const startsOf = async (id) => {
    const { sandboxId } = (await stack().client.record(id)).placement;
    return stack()
      .markers()
      .filter((name) => name.startsWith(`${sandboxId}.`)).length;
  };

  /** The name of an image in a registry that answers every request with this status. */
  async function imageAnswering(status) {
    const registry = createServer((_, response) => response.writeHead(status).end()).listen(0, '127.0.0.1');
    await once(registry, 'listening');
    const { host, port, close } = await cluster().expose(registry.address().port, '127.0.0.1');
    onTestFinished(() => void [close(), registry.close()]);
    return `${host}:${port}/image:1`;
  }

  test('an image that does not exist is named', async () => {
    const imageRef = await imageAnswering(404);
    expect(await stack().execute(shell('true', { environment: { imageRef } }))).toMatchObject(
      neverStarted(`^Image ${imageRef} could not be pulled.*not found`),
    );
    expect(await pods()).toEqual([]);
  });

  test('a pull that fails for a while is waited out', async () => {
    const imageRef = await imageAnswering(429);
    const request = shell('echo pulled', { operationId: randomUUID(), environment: { imageRef } });
    const { operationId } = await stack().client.submit(request);
    await expect
      .poll(async () => JSON.stringify(await stack().client.get(operationId)))
      .toMatch(/Pulling.*429/);
    await cluster().buildImage(imageRef, IMAGE_CONTENTS[HELPER_IMAGE]);
    expect(await outcomeOf(operationId)).toMatchObject({ result: { stdout: { text: 'pulled\n' } } });
  });

  test('a full quota is named, and work goes on once there is room', async () => {
    const running = await begin();
    const hard = { pods: '2', 'limits.memory': '1Ti', 'requests.cpu': '100' };
    await apply({ apiVersion: 'v1', kind: 'ResourceQuota', metadata: { name: 'small' }, spec: { hard } });
    onTestFinished(() => kubectl('delete', 'resourcequota', 'small'));
    const used = (count) =>
      kubectl('wait', `--for=jsonpath={.status.used.pods}=${count}`, 'resourcequota/small');
    await used(2);
    expect(await stack().execute(shell('true'))).toMatchObject(
      neverStarted(/no room.*exceeded quota: small/),
    );
    await stack().client.cancel(running.id, '1m');
    await used(1);
    expect(await stack().execute(shell('true'))).toMatchObject({ status: 'completed' });
  });

  test('a pod that no node takes waits, says why, and can be cancelled', async () => {
    const request = shell('true', { operationId: randomUUID(), resourceBudget: { cpu: 1000 } });
    const { operationId } = await stack().client.submit(request);
    await expect
      .poll(async () => JSON.stringify(await stack().client.get(operationId)))
      .toContain('Insufficient cpu');
    expect(await stack().client.cancel(operationId, '1m')).toMatchObject({
      status: 'cancelled',
      effect: 'none',
    });
    await stack().released(operationId);
    expect(await pods()).toEqual([]);
  });

  describe('with a short startTimeout', () => {
    const impatient = useStackOn(cluster, { startTimeout: '30s' });

    test("a registry that stays out of order fails the pod with the registry's reason", async () => {
      const environment = { imageRef: await imageAnswering(503) };
      expect(await impatient.stack().execute(shell('true', { environment }))).toMatchObject(
        neverStarted(/could not be pulled.*503/),
      );
    });

    test("a pod that no node takes fails with the scheduler's reason", async () => {
      expect(await impatient.stack().execute(shell('true', { resourceBudget: { cpu: 1000 } }))).toMatchObject(
        neverStarted(/did not start within 30.0 s, because no node takes it.*Insufficient cpu/),
      );
      expect(await impatient.pods()).toEqual([]);
    });
  });

  test('an eviction through the API, as in a drain, is named', async () => {
    const { id, name, isRunning } = await begin();
    const file = join(stack().folder, 'eviction.json');
    writeFileSync(file, JSON.stringify({ apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name } }));
    await kubectl(
      'create',
      '--raw',
      `/api/v1/namespaces/${settings().namespace}/pods/${name}/eviction`,
      '-f',
      file,
    );
    expect(await outcomeOf(id)).toMatchObject(
      lost(/was evicted, as when its node is drained.*No process is left/),
    );
    expect([isRunning(), await startsOf(id), await pods()]).toEqual([false, 1, []]);
  });

  test('an eviction by the kubelet, for disk space that the watchdog does not count, is named', async () => {
    const fill = 'for n in $(seq 80); do head -c 7000000 /dev/zero > /etc/ssl/certs/$n; done';
    const { id, name, isRunning } = await begin(':', { resourceBudget: { diskMb: 8 } });
    // Landlock keeps a workload from writing there. The eviction may cut this command short.
    await kubectl('exec', name, '-c', 'sandbox', '--', 'sh', '-c', fill).catch(() => {});
    expect(await outcomeOf(id)).toMatchObject(lost(/was evicted by its node.*ephemeral/));
    expect([isRunning(), await startsOf(id)]).toEqual([false, 1]);
  });

  test('a pod that is deleted while the worker is down is not replaced', async () => {
    const { id, name, isRunning } = await begin();
    await stack().cli(['down']);
    await kubectl('delete', 'pod', name);
    await stack().up();
    expect(await outcomeOf(id)).toMatchObject(lost(/was deleted or evicted/));
    expect([isRunning(), await startsOf(id), await pods()]).toEqual([false, 1, []]);
  });

  test('an environment whose pod is deleted says so, and resumes from its snapshot', async () => {
    const inside = (command) => stack().execute(shell(command, { environment: { id: 'kept' } }));
    await stack().execute(change('kept', 'create'));
    await inside('echo saved > f');
    await stack().execute(change('kept', 'snapshot'));
    await kubectl('delete', 'pod', '-l', 'writ.dev/role=sandbox');
    expect(await inside('cat f')).toMatchObject({
      effect: 'none',
      error: { message: expect.stringContaining('was deleted') },
    });
    await expect
      .poll(async () => (await stack().http('GET', '/v1/environments/kept')).body)
      .toMatchObject({
        state: 'destroyed',
        endedFor: 'lost',
        problem: expect.stringContaining('was deleted'),
      });
    expect(await stack().execute(change('kept', 'resume'))).toMatchObject({ status: 'completed' });
    expect((await inside('cat f')).result.stdout.text).toBe('saved\n');
    await stack().execute(change('kept', 'destroy'));
  });

  test('a command outlives a restart of the API server', async () => {
    const seconds = uniqueSeconds(900);
    const id = await stack().begin(`sleep ${seconds} & sleep 0.2; echo go; wait; echo done`);
    await cluster().stopComponent('kube-apiserver');
    process.kill(processesWith(seconds)[0], 'SIGKILL');
    await cluster().startComponent('kube-apiserver');
    expect(await outcomeOf(id)).toMatchObject({
      status: 'completed',
      result: { stdout: { text: 'go\ndone\n' } },
    });
  });

  test('on a lost node, neither a command nor its cancel is said to have stopped', async () => {
    const [left, cancelled] = [await begin(), await begin()];
    await cluster().stopComponent('kubelet');
    let restarted;
    const restart = () => {
      restarted ??= cluster().startComponent('kubelet');
      return restarted;
    };
    onTestFinished(restart);
    await stack().client.cancel(cancelled.id);
    for (const { id, isRunning } of [left, cancelled]) {
      const words = new RegExp(`node ${NODE_NAME}, which stopped answering.*may still be running`);
      expect(await outcomeOf(id)).toMatchObject(lost(words));
      expect([isRunning(), await startsOf(id)]).toEqual([true, 1]);
    }
    await eventually('the pods to be deleted', async () => (await pods()).length === 0);
    await restart();
    await eventually('the node to kill both', () => !left.isRunning() && !cancelled.isRunning(), 120_000);
    await cluster().kubectl('wait', '--for=condition=Ready', '--timeout=120s', `node/${NODE_NAME}`);
  }, 400_000);

  test("the sweep removes leaked pods and a forgotten host's, and no others", async () => {
    const running = await begin();
    const { metadata, spec } = await podOf(running.id);
    const gone = await addGoneHost(stack());
    const hosts = { leaked: metadata.labels['writ.dev/host'], forgotten: gone, foreign: 'f'.repeat(16) };
    const [{ name, securityContext }] = spec.containers;
    for (const [pod, host] of Object.entries(hosts)) {
      const labels = { ...metadata.labels, 'writ.dev/host': host, 'writ.dev/sandbox': pod };
      const containers = [{ name, image: HELPER_IMAGE, command: ['sleep', '600'], securityContext }];
      await apply({
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name: pod, labels },
        spec: { containers, securityContext: spec.securityContext },
      });
    }
    expect(await stack().json(['sweep'])).toMatchObject({ code: 0, sandboxesRemoved: 2 });
    expect((await pods()).map((pod) => pod.metadata.name).sort()).toEqual(['foreign', running.name]);
    expect(running.isRunning()).toBe(true);
    await stack().client.cancel(running.id, '1m');
  });
});
