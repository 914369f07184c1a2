import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { followProbe } from '../../dist/sandboxes/kubernetes/network-probe.js';

const follow = (knock) =>
  followProbe(
    Readable.from(['["10.0.0.2"]\n']),
    { knock: async () => knock, answers: async () => true },
    {},
    new AbortController().signal,
  );

test("a knock that could not be run proves nothing, and only a blocked one blames the cluster's network", async () => {
  expect(await follow('no canary')).toBeUndefined();
  await expect(follow('blocked')).rejects.toMatchObject({ code: 'isolation_unavailable' });
});
