import { expect, test } from 'vitest';
import { configSchema } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { Cluster } from '../../dist/sandboxes/kubernetes/cluster.js';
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
