import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { extract } from 'tar-stream';
import { afterAll, describe, expect, test } from 'vitest';
import which from 'which';
import { readOciImage } from '../../dist/local/images/oci.js';
import { Spool } from '../../dist/local/images/spool.js';
import { saveImages } from '../support/images/archive.js';
import { digestOf, OciLayout, ociArchive, tarOf } from '../support/images/oci-archive.js';
import { temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';

const folder = temporaryFolder('oci');
afterAll(() => rmSync(folder, { recursive: true }));

const file = (name, content = name) => ({ name, content });
const directory = (name) => ({ name, type: 'directory' });
const symlink = (name, linkname) => ({ name, type: 'symlink', linkname });
const hardLink = (name, linkname) => ({ name, type: 'link', linkname });

/** Reads an archive, and lists what its root filesystem holds beside folders. */
async function read(archive) {
  const spool = new Spool(join(folder, randomUUID()));
  try {
    const build = { signal: new AbortController().signal, progress() {} };
    const { root, ...description } = await readOciImage(build, Readable.from([await archive]), spool);
    const files = {};
    for await (const entry of Readable.from(root.toTar()).pipe(extract())) {
      const { name, type, linkname } = entry.header;
      const content = await text(entry);
      if (type !== 'directory') files[name.slice(2)] = linkname ? `${type} ${linkname}` : content;
    }
    return { ...description, files };
  } finally {
    spool.close();
  }
}

const filesOf = async (...layers) => (await read(ociArchive(layers))).files;
const refusal = (archive, message, code = 'invalid_request') =>
  expect(read(archive)).rejects.toMatchObject({ code, message: expect.stringContaining(message) });

describe('layers', () => {
  test('a later layer replaces files, merges folders and changes types', async () => {
    const lower = [file('etc/a'), file('etc/b'), file('was-file'), file('was-folder/inner')];
    const upper = [
      directory('etc'),
      file('./etc/a', 'new'),
      directory('was-file'),
      file('was-file/x'),
      file('was-folder'),
    ];
    expect(await filesOf(lower, upper)).toEqual({
      'etc/a': 'new',
      'etc/b': 'etc/b',
      'was-file/x': 'was-file/x',
      'was-folder': 'was-folder',
    });
  });

  test('a whiteout hides what earlier layers wrote, and nothing of its own layer', async () => {
    const lower = [file('gone'), file('tree/deep/x'), file('again'), file('kept')];
    const upper = [
      file('.wh.gone'),
      file('.wh.tree'),
      file('again', 'new'),
      file('.wh.again'),
      file('no/.wh.such'),
    ];
    expect(await filesOf(lower, upper)).toEqual({ again: 'new', kept: 'kept' });
  });

  test.each(['first', 'last'])('an opaque whiteout empties its folder when it comes %s', async (place) => {
    const entries = [file('a/.wh..wh..opq'), file('a/b/new')];
    const lower = [file('a/old'), file('a/b/old'), file('other')];
    const files = await filesOf(lower, place === 'first' ? entries : entries.reverse());
    expect(Object.keys(files)).toEqual(['a/b/new', 'other']);
  });

  test('a hard link keeps its content when its first name is replaced', async () => {
    const lower = [file('a', 'old'), hardLink('b', 'a')];
    const upper = [hardLink('c', '/b'), file('a', 'new')];
    expect(await filesOf(lower, upper)).toEqual({ a: 'new', b: 'old', c: 'link ./b' });
  });

  test('a path through a symbolic link stays within the image, and devices are left out', async () => {
    const lower = [symlink('lib', 'usr/lib'), symlink('up', '../../..'), symlink('top', '/etc')];
    const upper = [file('lib/a'), file('up/b'), file('top/c'), { name: 'sda', type: 'block-device' }];
    expect(await filesOf(lower, upper)).toEqual({
      lib: 'symlink usr/lib',
      up: 'symlink ../../..',
      top: 'symlink /etc',
      'usr/lib/a': 'lib/a',
      b: 'up/b',
      'etc/c': 'top/c',
    });
  });

  test.each([
    ['has .. in its path', [file('../outside')]],
    ['has .. in its path', [hardLink('a', '../outside')]],
    ['is a hard link to no file', [hardLink('a', '/etc/passwd')]],
    ['is a hard link to no file', [directory('d'), hardLink('d/a', 'd')]],
    ['loop of symbolic links', [symlink('a', 'a'), file('a/b')]],
    ['not a folder', [file('a'), file('a/b')]],
    ['nested too deeply', [file(`${'a/'.repeat(300)}b`)]],
    ['too long a path', [file('a'.repeat(256))]],
    ['impossible owner', [{ name: 'a', pax: { uid: '-1' } }]],
    ['is sparse', [{ name: 'a', pax: { 'GNU.sparse.major': '1' } }]],
  ])('refuses an entry: %s', (message, entries) => refusal(ociArchive([entries]), message));

  test('refuses a file past the size limit from its header alone', async () => {
    const layer = await tarOf([{ name: 'huge', pax: { size: String(2 ** 40) }, content: 'x' }]);
    await refusal(ociArchive([layer]), '32 GiB', 'request_too_large');
  });
});

describe('archives', () => {
  const layer = tarOf([
    file('usr/lib/os-release', 'PRETTY_NAME="Test 1"\n'),
    symlink('etc/os-release', '../usr/lib/os-release'),
  ]);

  test("gives the image's system and variables", async () => {
    const image = await read(ociArchive([await layer], { env: ['A=b=c', 'EMPTY=', 'MALFORMED'] }));
    expect(image.os).toBe('Test 1');
    expect(image.env).toEqual({ A: 'b=c', EMPTY: '' });
  });

  test("reads the older format of docker save, also gzipped, and checks its layers' digests", async () => {
    const [path, saved] = [join(folder, 'layer.tar'), join(folder, 'saved.tar')];
    writeFileSync(path, await layer);
    const save = (digest) => saveImages(saved, [{ name: 'a:1', config: {}, layers: [{ path, digest }] }]);
    await save(digestOf(await layer));
    expect((await read(gzipSync(readFileSync(saved)))).os).toBe('Test 1');
    await save(digestOf('other'));
    await refusal(readFileSync(saved), 'layer 1 of 1 does not match its digest');
  });

  test('takes linux/amd64 from an index whose other platforms and variants are absent', async () => {
    const layout = new OciLayout();
    const absent = { digest: digestOf('absent'), platform: { os: 'linux', architecture: 'arm64' } };
    const v2 = { digest: digestOf('v2'), platform: { os: 'linux', architecture: 'amd64', variant: 'v2' } };
    const archive = layout.archive(layout.index([absent, v2, layout.image([await layer])]));
    expect((await read(archive)).os).toBe('Test 1');
  });

  test('refuses another platform, and a choice of images', async () => {
    await refusal(ociArchive([await layer], { architecture: 'arm64' }), 'only for linux/arm64');
    const layout = new OciLayout();
    await refusal(layout.archive(layout.image([await layer]), layout.image([])), 'holds 2 images');
  });

  test('refuses an archive in which any blob was changed or lost', async () => {
    const layout = new OciLayout();
    const image = layout.image([await layer]);
    const blobs = [...layout.files].filter(([path]) => path.startsWith('blobs/'));
    expect(blobs).toHaveLength(3);
    for (const [path, content] of blobs) {
      layout.files.set(path, Buffer.concat([Buffer.from(content), Buffer.from(' ')]));
      await refusal(layout.archive(image), `${path} does not match its digest`);
      layout.files.delete(path);
      await refusal(layout.archive(image), `lacks ${path}`);
      layout.files.set(path, content);
    }
  });

  test('refuses what is no image archive, or only the start of one', async () => {
    const whole = await ociArchive([await layer]);
    await refusal(Buffer.alloc(0), 'no index.json or manifest.json');
    await refusal(layer, 'no index.json or manifest.json');
    await refusal(Buffer.from('FROM debian\n'.repeat(100)), 'is damaged, or is not a tar');
    await refusal(whole.subarray(0, 1700), 'is damaged');
    await refusal(gzipSync(whole).subarray(0, 400), 'is damaged');
    await refusal(
      tarOf([file('index.json', '{"manifests":[{"digest":"sha256:../x"}]}')]),
      'Expected a digest',
    );
  });

  describeUnless(!which.sync('zstd', { nothrow: true }) && 'needs zstd', 'with zstd', () => {
    const zstd = (input) => execFileSync('zstd', { input });

    test('reads compressed layers in a compressed archive', async () => {
      expect((await read(zstd(await ociArchive([await layer], { compress: zstd })))).os).toBe('Test 1');
    });

    test('refuses a layer that was cut short', async () => {
      const compress = (input) => zstd(input).subarray(0, 60);
      await refusal(ociArchive([await layer], { compress }), 'layer 1 of 1 is damaged');
    });
  });
});
