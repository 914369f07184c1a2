import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { afterAll, expect, test } from 'vitest';
import { withModes } from '../../dist/guest/processes/tar-modes.js';
import { temporaryFolder } from '../support/processes.js';

const folder = temporaryFolder('tar-modes');
afterAll(() => rmSync(folder, { recursive: true }));

const deep = `${'d'.repeat(90)}/${'e'.repeat(40)}`;
mkdirSync(join(folder, deep), { recursive: true });
writeFileSync(join(folder, deep, 'file'), 'text', { mode: 0o644 });
// The content of this file looks like more entries, and must not be changed.
execFileSync('tar', ['-c', '-f', 'inner.tar', deep], { cwd: folder });

function* inPieces(bytes, size) {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}

test.each(['gnu', 'pax', 'ustar'])(
  'only the modes of a %s tar change, however it is split',
  async (format) => {
    const tar = execFileSync('tar', ['-c', `--format=${format}`, 'inner.tar', deep], { cwd: folder });
    for (const size of [1, 511, 512, 700, tar.length]) {
      const pass = (modeOf) => buffer(Readable.from(inPieces(tar, size)).pipe(withModes(modeOf)));
      expect((await pass(({ mode }) => mode)).equals(tar)).toBe(true);
      const names = [];
      const changed = await pass(({ name, isFolder }) => names.push(name) && (isFolder ? 0o500 : 0));
      expect(names).toEqual(['inner.tar', `${deep}/`, `${deep}/file`]);
      const listing = execFileSync('tar', ['-t', '-v'], { input: changed, encoding: 'utf8' });
      expect(listing.match(/^\S+/gm)).toEqual(['----------', 'dr-x------', '----------']);
      const inner = (input) => execFileSync('tar', ['-x', '-O', 'inner.tar'], { input });
      expect(inner(changed).equals(inner(tar))).toBe(true);
    }
  },
);
