import { randomBytes, randomUUID } from 'node:crypto';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { FolderStore } from '../../dist/stores/artifacts/folder-store.js';
import { S3Store } from '../../dist/stores/artifacts/s3-store.js';
import { temporaryFolder } from '../support/processes.js';
import { seaweedObstacle, startSeaweed } from '../support/seaweed.js';
import { describeUnless } from '../support/setups.js';

const folder = temporaryFolder('blobs');
afterAll(() => rmSync(folder, { recursive: true }));

const kinds = [
  { name: 'a folder', start: () => ({ open: () => new FolderStore(join(folder, 'store')) }) },
  {
    name: 'S3',
    obstacle: seaweedObstacle(),
    async start() {
      const { settings, remove } = await startSeaweed();
      return { open: () => new S3Store(settings), remove };
    },
  },
];

for (const { name, obstacle, start } of kinds) {
  describeUnless(obstacle, name, () => {
    let store;
    beforeAll(async () => {
      store = await start();
    });
    afterAll(() => store?.remove?.());

    async function put(bytes, key = `v1/acme/${randomUUID()}`) {
      const file = join(folder, randomUUID());
      writeFileSync(file, bytes);
      await store.open().put(key, file);
      rmSync(file);
      return key;
    }
    const get = async (key, offset = 0) => buffer(await store.open().get(key, offset));

    test.each([0, 1, 5 * 2 ** 20, 12_345_678])(
      '%i bytes come back exactly, after their file is gone',
      async (size) => {
        const bytes = randomBytes(size);
        expect((await get(await put(bytes))).equals(bytes)).toBe(true);
      },
    );

    test('reading can start at an offset', async () => {
      expect((await get(await put('0123456789'), 7)).toString()).toBe('789');
    });

    test("a tenant's content goes all at once, and that of a tenant with a longer name stays", async () => {
      const [gone, kept] = [await put('a', 'v1/gone/aa/1'), await put('b', 'v1/gone-2/aa/1')];
      await store.open().removeAll('v1/gone/');
      await expect(get(gone)).rejects.toThrow();
      expect(String(await get(kept))).toBe('b');
    });

    test('one key can be written by many at once', async () => {
      const bytes = randomBytes(100_000);
      await Promise.all(Array.from({ length: 8 }, () => put(bytes, 'v1/acme/same')));
      expect((await get('v1/acme/same')).equals(bytes)).toBe(true);
    });

    test('a key can be removed, also twice', async () => {
      const key = await put('gone');
      for (const _ of [1, 2]) await store.open().remove(key);
      expect(await store.open().get(key, 0)).toBeUndefined();
    });

    test('a failed write leaves no key', async () => {
      await expect(store.open().put('v1/acme/absent', join(folder, 'no-such-file'))).rejects.toThrow(
        /ENOENT/,
      );
      expect(await store.open().get('v1/acme/absent', 0)).toBeUndefined();
    });
  });
}
