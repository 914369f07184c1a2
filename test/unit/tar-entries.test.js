import { execFileSync } from 'node:child_process';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { contentOf } from '../../dist/sandboxes/content.js';
import { packFiles } from '../../dist/sandboxes/transfer.js';
import { withoutEndBlocks } from '../../dist/shared/tar-entries.js';

const tarOf = (name, content) => buffer(packFiles({ [name]: contentOf(content) }));
function* chunksOf(bytes, size) {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}

test.each([1, 511, 700, 100_000])(
  'archives in chunks of %i bytes become one, with their zeros',
  async (size) => {
    const zeros = Buffer.alloc(2048);
    const archives = Buffer.concat([await tarOf('zeros', zeros), await tarOf('long'.repeat(50), 'a')]);
    const input = Buffer.concat([
      await buffer(withoutEndBlocks(chunksOf(archives, size))),
      await tarOf('last', 'b'),
    ]);
    expect(execFileSync('tar', ['-xOf', '-'], { input })).toEqual(Buffer.concat([zeros, Buffer.from('ab')]));
  },
);

test('an archive that is cut short is refused', async () => {
  const cut = (await tarOf('file', Buffer.alloc(2048, 1))).subarray(0, 1024);
  await expect(buffer(withoutEndBlocks([cut]))).rejects.toThrow('cut short');
});
