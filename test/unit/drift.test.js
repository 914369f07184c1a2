import { expect, test } from 'vitest';
import { driftOf } from '../../dist/shared/drift.js';

const manifest = {
  provider: 'bubblewrap',
  tools: { node: '20' },
  mounts: [{ path: '/data', writable: false }],
  overlay: true,
};

test('changed, added and removed values are listed by their paths', () => {
  const later = { ...manifest, tools: { python: '3' }, mounts: [{ path: '/data', writable: true }] };
  expect(driftOf(manifest, later)).toEqual([
    { field: 'tools.node', was: '20', now: null },
    { field: 'mounts./data', was: 'read-only', now: 'writable' },
    { field: 'tools.python', was: null, now: '3' },
  ]);
});

test('how a template is shared is not drift', () => {
  expect(driftOf(manifest, { ...manifest, overlay: false, sharedBytes: 1 })).toEqual([]);
});

test("a change of provider hides the change of that provider's mounts", () => {
  expect(driftOf(manifest, { ...manifest, provider: 'docker', mounts: [] })).toEqual([
    { field: 'provider', was: 'bubblewrap', now: 'docker' },
  ]);
});
