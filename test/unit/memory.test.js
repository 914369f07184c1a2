import { expect, test } from 'vitest';
import { intersectNetworks } from '../../dist/request/network-intersection.js';
import { assertOwnPids } from '../../dist/request/own-pids.js';
import { parseRoute } from '../../dist/request/request.js';
import { shortfallOf } from '../../dist/shared/placement.js';

const allowing = (...allow) => ({ mode: 'allowlist', readOnly: false, allow });

test('only a provider with the feature is offered an environment that keeps its memory', () => {
  const wanted = { isolation: 'namespaces', persistence: 'memory' };
  expect(shortfallOf({ isolation: 'vm', features: ['images'] }, wanted)).toContain('persistence: snapshot');
  expect(shortfallOf({ isolation: 'vm', features: ['memory'] }, wanted)).toBeUndefined();
});

test("a snapshot's processes get no access that needed an approval", () => {
  const creating = (persistence) => () =>
    assertOwnPids(
      parseRoute({
        actionType: 'environment',
        actionPayload: { op: 'create' },
        environment: { persistence, workspace: { snapshot: `artifact://local/${'0'.repeat(32)}` } },
        binding: { environmentKey: 'key' },
        operationId: 'id',
      }),
      [{ name: 'microvm', features: ['sharedPids', 'memory'] }],
    );
  expect(creating('memory')).toThrow('Leave out `persistence: memory`');
  expect(creating('snapshot')).not.toThrow();
});

test.each([
  [allowing('shop', 'desk'), allowing('shop:read', 'npm'), allowing('shop:read')],
  [allowing('*.example.test'), allowing('docs.example.test'), allowing('docs.example.test')],
  [{ mode: 'audited' }, allowing('shop', 'docs.example.test'), allowing('docs.example.test')],
  [{ ...allowing('shop'), readOnly: true }, allowing('shop'), { ...allowing('shop'), readOnly: true }],
  [{}, allowing('shop'), { mode: 'none' }],
])('a process with %j, restored under %j, gets %j', (own, environment, both) => {
  expect([intersectNetworks(own, environment), intersectNetworks(environment, own)]).toEqual([both, both]);
});
