import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { clusterObstacle } from '../support/kubernetes/cluster.js';
import { NODE_NAME } from '../support/kubernetes/layout.js';
import { warmPods } from '../support/kubernetes/sandboxes.js';
import { useCluster, useStackOn } from '../support/kubernetes/use-cluster.js';
import { eventually } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { shell } from '../support/stack.js';

const isReady = ({ status }) =>
  status.conditions?.some((one) => one.type === 'Ready' && one.status === 'True');

describeUnless(clusterObstacle(), 'a warm pod', () => {
  const cluster = useCluster();

  function useWarmPods(more) {
    const on = useStackOn(cluster, { warmPods: 1, ...more });
    const warm = () => warmPods(cluster(), on.settings());
    return {
      ...on,
      warmNames: async () => (await warm()).map(({ metadata }) => metadata.name),
      /** Runs a command, and returns the name of the warm pod that follows it. */
      async warmUp(request = shell('true')) {
        const { operationId, status } = await on.stack().execute(request);
        expect(status).toBe('completed');
        await on.stack().released(operationId);
        return (await eventually('a warm pod', async () => (await warm()).find(isReady))).metadata.name;
      },
      /** Starts a command, and returns the name of its pod. */
      async podUsedBy(command, options) {
        const id = await on.stack().begin(`${command} && echo go && sleep 600`, options);
        const { metadata } = await on.podOf(id);
        await on.stack().client.cancel(id, '1m');
        await on.stack().released(id);
        return metadata.name;
      },
    };
  }

  describe('by default', () => {
    const { stack, kubectl, apply, pods, warmNames, warmUp, podUsedBy } = useWarmPods();

    test('serves one sandbox of its own shape, and has nothing of the one before', async () => {
      const first = await warmUp(shell('touch left /tmp/left'));
      expect(await podUsedBy('[ ! -e left ] && [ ! -e /tmp/left ]')).toBe(first);
      const second = await warmUp();
      expect(second).not.toBe(first);
      expect(await podUsedBy('true', { resourceBudget: { memoryMb: 300 } })).not.toBe(second);
      // The pool has one place, which goes to the latest shape.
      await expect.poll(warmNames).toEqual([expect.not.stringMatching(second)]);
    });

    test('is waited for while it is still starting', async () => {
      await warmUp();
      const first = await stack().begin('echo go; sleep 600');
      await cluster().stopComponent('kube-scheduler');
      await stack().client.cancel(first, '1m');
      const starting = await eventually('a warm pod', async () => (await warmNames())[0]);
      const [used] = await Promise.all([
        podUsedBy('true'),
        sleep(5000).then(() => cluster().startComponent('kube-scheduler')),
      ]);
      expect(used).toBe(starting);
    });

    test('is passed over if it has been deleted', async () => {
      await kubectl('delete', 'pod', await warmUp());
      expect(await stack().execute(shell('true'))).toMatchObject({ status: 'completed' });
    });

    test.each([
      ['NetworkPolicy is no longer enforced', { enforced: false }, 'does not enforce NetworkPolicy'],
      ['its node has become reachable', { nodeReachable: true }, 'its own node'],
    ])('is not used once %s', async (_, switches, words) => {
      await warmUp();
      onTestFinished(() => cluster().setNetwork({ enforced: true, nodeReachable: false }));
      await cluster().setNetwork(switches);
      expect(await stack().execute(shell('true'))).toMatchObject({
        effect: 'none',
        error: { code: 'isolation_unavailable', message: expect.stringContaining(words) },
      });
      expect([await pods(), await warmNames()]).toEqual([[], []]);
    });

    test('is not used once another policy opens its network', async () => {
      await warmUp();
      onTestFinished(() => kubectl('delete', 'networkpolicy', 'dns'));
      const spec = { podSelector: {}, egress: [{ ports: [{ protocol: 'UDP', port: 53 }] }] };
      await apply({
        apiVersion: 'networking.k8s.io/v1',
        kind: 'NetworkPolicy',
        metadata: { name: 'dns' },
        spec,
      });
      expect((await stack().execute(shell('true'))).error.message).toContain('NetworkPolicy dns');
    });

    test('outlives a sweep, but not its worker', async () => {
      const name = await warmUp();
      await stack().json(['sweep']);
      expect(await warmNames()).toEqual([name]);
      await stack().crash('worker');
      await stack().json(['sweep']);
      expect(await warmNames()).toEqual([]);

      await warmUp();
      await stack().cli(['down']);
      expect(await warmNames()).toEqual([]);
      await stack().up();
    });

    test('ends when nothing has taken it for a minute', async () => {
      await warmUp();
      await expect.poll(warmNames, { timeout: 90_000, interval: 2000 }).toEqual([]);
    });
  });

  describe('under a quota', () => {
    const { stack, kubectl, apply, warmNames, warmUp } = useWarmPods();

    test('gives way to a sandbox of another shape', async () => {
      await warmUp();
      const spec = { hard: { pods: '2' } };
      await apply({ apiVersion: 'v1', kind: 'ResourceQuota', metadata: { name: 'small' }, spec });
      await kubectl('wait', '--for=jsonpath={.status.used.pods}=2', 'resourcequota/small');
      const other = shell('true', { resourceBudget: { memoryMb: 300 } });
      expect(await stack().execute(other)).toMatchObject({ status: 'completed' });
      expect(await warmNames()).toEqual([]);
    });
  });

  describe('on a full node', () => {
    const { stack, warmNames, warmUp } = useWarmPods({ requestShare: { cpu: 1, memory: 0.05, disk: 0.01 } });

    test('gives way to a sandbox of another shape', async () => {
      const cpu = 0.6 * Number((await cluster().get('node', NODE_NAME)).status.allocatable.cpu);
      await warmUp(shell('true', { resourceBudget: { cpu } }));
      const other = shell('true', { resourceBudget: { cpu, memoryMb: 300 } });
      expect(await stack().execute(other)).toMatchObject({ status: 'completed' });
      expect(await warmNames()).toEqual([]);
    });
  });
});
