import { expect, test } from 'vitest';
import { configSchema } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { Cluster } from '../../dist/sandboxes/kubernetes/cluster.js';
import { tryCluster } from '../../dist/sandboxes/kubernetes/diagnose.js';
import { applyPolicies } from '../../dist/sandboxes/kubernetes/network-policy.js';
import { openNetworkIn } from '../../dist/sandboxes/kubernetes/network-proof.js';

const parse = (kubernetes) => configSchema(locateHome('/nowhere')).safeParse({ sandbox: { kubernetes } });

test.each([
  ['silent', 'silent', undefined],
  ['refused', 'refused', undefined],
  ['silent', undefined, undefined],
  ['connected', 'silent', 'does not enforce'],
  ['connected', undefined, 'does not enforce'],
  ['silent', 'connected', 'its own node'],
  ['refused', 'connected', 'its own node'],
  // The plugin drops what it blocks, so this refusal came from the node.
  ['silent', 'refused', 'its own node'],
])('with the canary %s and the node %s, the problem is: %s', (canary, node, words) => {
  expect(openNetworkIn({ canary, node })?.message).toEqual(words && expect.stringContaining(words));
});

test('isolation: vm needs a runtime class', () => {
  expect(parse({ isolation: 'vm' }).error.issues[0].path).toEqual(['sandbox', 'kubernetes', 'isolation']);
  expect(parse({ isolation: 'vm', runtimeClass: 'kata' }).success).toBe(true);
});

test('a kubeconfig that is missing is a problem with a remedy', async () => {
  const config = parse({ kubeconfig: 'missing.yaml' }).data.sandbox.kubernetes;
  expect(await Cluster.inspect(config)).toMatchObject({
    message: expect.stringContaining('/nowhere/missing.yaml'),
    remedy: expect.stringContaining('sandbox.kubernetes.kubeconfig'),
  });
});

test("the canary's policy names no source, which a plugin would learn of too late", async () => {
  const items = [];
  const api = { call: async (method, _, policy) => (method === 'GET' ? { items } : items.push(policy)) };
  const labels = { 'writ.dev/role': 'sandbox' };
  expect(await applyPolicies(api, labels)).toBeUndefined();
  const { spec } = items.find(({ metadata }) => metadata.name === 'writ-canary');
  expect(spec.ingress).toEqual([{ ports: [{ protocol: 'TCP', port: 8080 }] }]);
  expect(await applyPolicies(api, labels)).toBeUndefined();
});

test("doctor's pod has the agent's settings, without which it would end before it is ready", async () => {
  let variables;
  const cluster = {
    api: { call: async () => ({}) },
    async startPod(optionsOfTry) {
      ({ variables } = optionsOfTry());
      return { pod: { metadata: { name: 'trial' } }, report: {} };
    },
  };
  expect((await tryCluster(cluster, parse({}).data.sandbox.kubernetes)).problems).toEqual([]);
  expect(JSON.parse(variables.WRIT_AGENT)).toMatchObject({
    key: expect.any(String),
    uid: 1000,
    listen: 61_999,
  });
});
