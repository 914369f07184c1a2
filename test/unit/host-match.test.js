import { expect, test } from 'vitest';
import { placeOn } from '../../dist/scheduling/host-match.js';
import { isolations } from '../../dist/shared/isolation.js';

const [weak, strong] = isolations;
const host = {
  id: 'a',
  offers: [
    { provider: 'broken', features: [] },
    { provider: 'light', isolation: weak, features: [] },
    { provider: 'images', isolation: weak, features: ['images'] },
  ],
};

test.each([
  ['needs no sandbox', {}, { host: 'a' }],
  ['needs a new sandbox', { sandbox: { isolation: weak } }, { host: 'a', provider: 'light' }],
  ['needs an image', { sandbox: { isolation: weak, imageRef: 'x' } }, { host: 'a', provider: 'images' }],
  ['needs more isolation', { sandbox: { isolation: strong } }, undefined],
  ['has its sandbox on another host', { host: 'b', provider: 'light' }, undefined],
  ['has its sandbox here', { host: 'a', provider: 'broken' }, { host: 'a', provider: 'broken' }],
  ['had a sandbox of a provider that works here', { provider: 'images' }, { host: 'a', provider: 'images' }],
  ['had a sandbox of a provider that is broken here', { provider: 'broken' }, undefined],
  [
    'was accepted by the host a moment ago',
    { sandbox: { isolation: strong }, asked: { host: 'a', provider: 'new' } },
    { host: 'a', provider: 'new' },
  ],
])('the place on a host for an operation that %s', (_, requirements, place) =>
  expect(placeOn(host, requirements)).toEqual(place),
);
