import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, test } from 'vitest';
import { PackageCache } from '../../dist/egress/packages/cache.js';
import { digest } from '../support/network/registries.js';
import { temporaryFolder } from '../support/processes.js';

const folder = temporaryFolder('cache');
afterAll(() => rmSync(folder, { recursive: true }));
const cache = new PackageCache({ folder, maxMb: 1 });

async function isCached(tenant, letter) {
  const bytes = Buffer.alloc(400_000, letter);
  const release = { file: letter, hash: { algorithm: 'sha256', hex: digest('sha256', bytes) } };
  const { handle, cached } = await cache.get(tenant, release, async function* () {
    yield bytes;
  });
  await handle.close();
  // File times are coarse.
  await sleep(30);
  return cached;
}

test("one tenant's files are not another's", async () => {
  expect([await isCached('a', 'x'), await isCached('b', 'x'), await isCached('a', 'x')]).toEqual([
    false,
    false,
    true,
  ]);
});

test('past its size, the cache drops what has been unused the longest', async () => {
  for (const letter of 'pqpr') await isCached('a', letter);
  expect([await isCached('a', 'p'), await isCached('a', 'q')]).toEqual([true, false]);
});
