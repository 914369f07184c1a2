import { once } from 'node:events';
import { createServer } from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { HELPER_IMAGE } from '../support/docker-engine.js';
import { clusterObstacle } from '../support/kubernetes/cluster.js';
import { useCluster, useStackOn } from '../support/kubernetes/use-cluster.js';
import { eventually } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { shell } from '../support/stack.js';

const policy = (name, spec) => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'NetworkPolicy',
  metadata: { name },
  spec,
});

const refused = (words) => ({
  effect: 'none',
  error: { code: 'isolation_unavailable', message: expect.stringContaining(words) },
});

describeUnless(clusterObstacle(), "a pod's network", () => {
  const cluster = useCluster();
  const setNetwork = async (switches) => {
    onTestFinished(() => cluster().setNetwork({ enforced: true, nodeReachable: false, holdNewPodsMs: 0 }));
    await cluster().setNetwork(switches);
  };

  describe('by default', () => {
    const { stack, kubectl, apply, pods } = useStackOn(cluster, { warmPods: 0 });
    const run = () => stack().execute(shell('true'));
    const addPolicy = async (name, spec) => {
      onTestFinished(() => kubectl('delete', 'networkpolicy', name));
      await apply(policy(name, spec));
    };

    test('a workload cannot reach a server that another pod can', async () => {
      let connections = 0;
      const server = createServer((socket) => socket.end(String(++connections))).listen(0, '127.0.0.1');
      await once(server, 'listening');
      const { host, port, close } = await cluster().expose(server.address().port);
      onTestFinished(() => void [close(), server.close()]);
      const call = `nc -w 2 ${host} ${port} </dev/null`;
      expect((await stack().execute(shell(call))).result.exitCode).toBe(1);
      expect(connections).toBe(0);
      const overrides = ['--restart=Never', `--image=${HELPER_IMAGE}`, '--image-pull-policy=Never'];
      await cluster().kubectl('run', `open-${port}`, ...overrides, '--', 'sh', '-c', call);
      await eventually('the pod with no policy to connect', () => connections === 1);
    });

    test('a pod that can reach its own node is refused', async () => {
      await setNetwork({ nodeReachable: true });
      expect(await run()).toMatchObject(refused('acceptNodeAccess'));
      expect(await pods()).toEqual([]);
    });

    test("a plugin that drops all of a new pod's traffic at first does not hide an opening", async () => {
      await setNetwork({ holdNewPodsMs: 8000 });
      expect(await run()).toMatchObject({ status: 'completed' });
      await setNetwork({ nodeReachable: true });
      expect(await run()).toMatchObject(refused('acceptNodeAccess'));
    });

    test('a pod whose network never comes up proves nothing, and is refused', async () => {
      await setNetwork({ holdNewPodsMs: 60_000 });
      expect(await run()).toMatchObject(refused('cannot connect to a new sandbox pod'));
    });

    test('a burst of pods is proved by one canary', async () => {
      const canaries = () => kubectl('get', 'pods', '-l', 'writ.dev/role=canary', '-o', 'name');
      await run();
      const before = await canaries();
      const outcomes = await Promise.all(Array.from({ length: 12 }, run));
      expect(outcomes.filter(({ status }) => status !== 'completed')).toEqual([]);
      expect(await canaries()).toBe(before);
    });

    test('another policy that allows anything to sandboxes is refused, and one for other pods is not', async () => {
      const dns = { policyTypes: ['Egress'], egress: [{ ports: [{ protocol: 'UDP', port: 53 }] }] };
      const others = { matchExpressions: [{ key: 'writ.dev/role', operator: 'DoesNotExist' }] };
      await addPolicy('dns-for-others', { podSelector: others, ...dns });
      await addPolicy('deny-all', { podSelector: {}, policyTypes: ['Ingress', 'Egress'] });
      expect(await run()).toMatchObject({ status: 'completed' });
      await addPolicy('dns-for-all', { podSelector: {}, ...dns });
      expect(await run()).toMatchObject(refused('dns-for-all'));
    });

    test('a canary that was made unreachable is no proof', async () => {
      const podSelector = { matchLabels: { 'writ.dev/role': 'canary' } };
      await addPolicy('writ-canary', { podSelector, policyTypes: ['Ingress', 'Egress'], ingress: [] });
      expect(await run()).toMatchObject(refused('writ-canary has been changed'));
    });

    test('deleted policies and a deleted canary are made again', async () => {
      await kubectl('delete', 'networkpolicy', '--all');
      await kubectl('delete', 'pod', '-l', 'writ.dev/role=canary');
      expect(await run()).toMatchObject({ status: 'completed' });
      expect(await kubectl('get', 'networkpolicy', '-o', 'name')).toMatch(
        /writ-canary\n.*writ-knock\n.*writ-sandboxes\n/,
      );
    });

    test('writ doctor starts a pod, and tells whether the policy holds', async () => {
      const healthy = await stack().cli(['doctor']);
      expect([healthy.code, healthy.stdout]).toEqual([
        0,
        expect.stringMatching(/NetworkPolicy is enforced.*the agent in a test pod answers/s),
      ]);
      await setNetwork({ enforced: false });
      const open = await stack().cli(['doctor']);
      expect([open.code, open.stdout]).toEqual([
        1,
        expect.stringContaining('does not enforce NetworkPolicy'),
      ]);
      expect(await pods()).toEqual([]);
    });

    test('writ doctor names a right that is missing', async () => {
      await kubectl('patch', 'role', 'writ', '--type=json', '-p', '[{"op":"remove","path":"/rules/1"}]');
      const { code, stdout } = await stack().cli(['doctor']);
      expect([code, stdout]).toEqual([1, expect.stringContaining('pods/exec')]);
    });
  });

  describe('with acceptNodeAccess', () => {
    const { stack, kubectl, pods } = useStackOn(cluster, { acceptNodeAccess: true, warmPods: 0 });
    const run = () => stack().execute(shell('true'));

    test('a pod that can reach its node runs, and writ doctor warns', async () => {
      await setNetwork({ nodeReachable: true });
      expect(await stack().execute(shell('true'))).toMatchObject({ status: 'completed' });
      expect((await stack().cli(['doctor'])).stdout).toContain('acceptNodeAccess is set');
    });

    test('a canary that dies while a pod starts proves nothing, so an open network is still found', async () => {
      await run();
      await setNetwork({ enforced: false });
      // With the node cordoned, the pod exists, and has not yet tried the canary that was found for it.
      await cluster().kubectl('cordon', '-l', 'kubernetes.io/os=linux');
      onTestFinished(() => cluster().kubectl('uncordon', '-l', 'kubernetes.io/os=linux'));
      const outcome = run();
      await eventually('the pod', async () => (await pods()).length === 1);
      await kubectl('delete', 'pod', '-l', 'writ.dev/role=canary');
      await cluster().kubectl('uncordon', '-l', 'kubernetes.io/os=linux');
      expect(await outcome).toMatchObject(refused('does not enforce NetworkPolicy'));
    });
  });
});
