import { expect, test } from 'vitest';
import { configSchema } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { Cluster } from '../../dist/sandboxes/kubernetes/cluster.js';
import { applyPolicies } from '../../dist/sandboxes/kubernetes/network-policy.js';
import { openNetworkIn } from '../../dist/sandboxes/kubernetes/network-proof.js';
import { pullFailureOf } from '../../dist/sandboxes/kubernetes/pod-status.js';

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

test.each([
  ['ErrImagePull', 'failed to resolve reference "r/a:1": r/a:1: not found', true],
  ['ErrImagePull', 'pull access denied, repository does not exist or may require authorization', true],
  ['ErrImagePull', 'unexpected status from HEAD request: 401 Unauthorized', true],
  ['InvalidImageName', 'invalid reference format', true],
  ['ErrImagePull', 'toomanyrequests: You have reached your pull rate limit', false],
  ['ErrImagePull', 'pull QPS exceeded', false],
  ['ErrImagePull', 'net/http: TLS handshake timeout', false],
  ['ImagePullBackOff', 'Back-off pulling image "r/access-denied:1"', false],
])('a pull that fails with %s, "%s", is final: %s', (reason, message, isFinal) => {
  const containerStatuses = [{ image: 'r/access-denied:1', state: { waiting: { reason, message } } }];
  expect(pullFailureOf({ status: { containerStatuses } })).toMatchObject({ reason: message, isFinal });
});
