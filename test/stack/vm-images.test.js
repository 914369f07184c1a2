// `writ image`, without booting anything. test/microvm/images.test.js boots what it builds.

import { once } from 'node:events';
import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import which from 'which';
import { findImage } from '../../dist/sandboxes/microvm/images/store.js';
import { imageBuildObstacle, lendKernel } from '../support/images/image-folder.js';
import { digestOf, ociArchive } from '../support/images/oci-archive.js';
import { eventually, mustRun } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { Stack } from '../support/stack.js';

describeUnless(imageBuildObstacle(), 'writ image', () => {
  let stack;
  let images;
  beforeEach(async () => {
    stack = new Stack();
    images = join(stack.home, 'images');
    await lendKernel(images);
  });
  afterEach(() => rmSync(stack.folder, { recursive: true }));

  async function build(name, entries = [{ name: 'hello', content: name }], options = undefined) {
    writeFileSync(join(stack.folder, `${name}.tar`), await ociArchive([entries], options));
    return stack.json(['image', 'build', name, '--from-oci', `${name}.tar`]);
  }
  const list = async () => JSON.parse((await stack.cli(['image', 'list'])).stdout);
  const describeFile = (name, path) =>
    mustRun(['dump.erofs', `--path=${path}`, findImage(images, name).root]);

  /** Serves `answer` as a mirror, and gives the flags that choose it. */
  async function startMirror(answer) {
    const server = createServer(answer).listen(0, '127.0.0.1');
    onTestFinished(() => void server.close().closeAllConnections());
    await once(server, 'listening');
    const url = `http://127.0.0.1:${server.address().port}/debian`;
    return { server, flags: ['--update-kernel', '--mirror', url, '--security-mirror', url] };
  }

  test('builds a root with the owners, modes and links of the archive, named by the digest of its files', async () => {
    const long = `${'é'.repeat(100)}/${'n'.repeat(200)}`;
    const built = await build(
      'app',
      [
        { name: 'bin/su', mode: 0o4755, content: 'program' },
        { name: 'bin/twin', type: 'link', linkname: 'bin/su' },
        { name: 'private', type: 'directory', mode: 0o500, uid: 7, gid: 8 },
        { name: 'private/shadow', mode: 0o100000, pax: { uid: '1000660000', gid: '42' } },
        { name: long, content: 'long' },
      ],
      { env: ['PATH=/app', 'A=b'] },
    );
    expect(built).toMatchObject({ code: 0, name: 'app' });
    expect(await describeFile('app', '/bin/su')).toMatch(/Links: 2.*Uid: 0 +Gid: 0 +Access: \d?755/s);
    expect(await describeFile('app', '/private')).toMatch(/Uid: 7 +Gid: 8 +Access: 0500/);
    expect(await describeFile('app', '/private/shadow')).toMatch(/Uid: 1000660000 +Gid: 42 +Access: 0000/);
    expect(await describeFile('app', `/${long}`)).toContain('Size: 4 ');
    expect(findImage(images, built.digest).env).toEqual({ PATH: '/app', LANG: 'C.UTF-8', A: 'b' });
    const listing = await mustRun(['sh', '-c', 'LC_ALL=C sha256sum *'], { cwd: join(images, 'names/app') });
    expect(built.digest).toBe(digestOf(listing));
  });

  test('a layer cannot write to this machine through a link', async () => {
    const outside = join(stack.folder, 'outside');
    mkdirSync(outside);
    const entries = [{ name: 'link', type: 'symlink', linkname: outside }, { name: 'link/planted' }];
    expect(await build('app', entries)).toMatchObject({ code: 0 });
    expect(readdirSync(outside)).toEqual([]);
    expect(await describeFile('app', `${outside}/planted`)).toContain('regular file');
  });

  test('a new build moves the name and keeps the earlier image, and a failed one changes nothing', async () => {
    const first = await build('app');
    const second = await build('app', [{ name: 'other' }]);
    expect(second.replaced).toBe(first.digest);
    const failed = await build('app', [{ name: '../outside' }]);
    expect(failed).toMatchObject({ code: 2, stderr: expect.stringContaining('has .. in its path') });
    expect(await list()).toMatchObject([
      { names: ['app'], digest: second.digest },
      { names: [], digest: first.digest },
    ]);
    expect(existsSync(join(images, 'building'))).toBe(false);

    expect((await stack.cli(['image', 'remove', first.digest])).stderr).toContain('Nothing was removed');
    for (const reference of [first.digest, 'app'])
      expect(await stack.cli(['image', 'remove', reference, '--yes'])).toMatchObject({ code: 0 });
    expect(await list()).toEqual([]);
    expect((await stack.cli(['image', 'remove', 'app'])).stderr).toContain('not_found');
  });

  test('refuses a mirror whose list of packages Debian has not signed', async () => {
    const { flags } = await startMirror(({ url }, response) => {
      response.statusCode = url.endsWith('/Release') ? 200 : 404;
      response.end('Suite: stable\nCodename: trixie\nComponents: main\nArchitectures: amd64\n');
    });
    const { stderr } = await stack.cli(['image', 'build', ...flags]);
    expect(stderr).toMatch(/image_build_failed.*is not signed/s);
    expect(await list()).toEqual([]);
    expect(await build('app')).toMatchObject({ code: 0 });
  });

  test.each(['SIGINT', 'SIGKILL'])(
    'a second build waits, and goes on once %s ends the first',
    async (signal) => {
      const { server, flags } = await startMirror(() => {});
      const first = stack.spawn(['image', 'build', ...flags]);
      const firstEnded = once(first, 'exit');
      await once(server, 'request');
      writeFileSync(join(stack.folder, 'app.tar'), await ociArchive([[{ name: 'hello' }]]));
      const second = stack.spawn(['image', 'build', 'app', '--from-oci', 'app.tar']);
      const secondEnded = once(second, 'exit');
      expect(String(await once(second.stderr, 'data'))).toContain('Waiting for another image build');

      first.kill(signal);
      expect(await firstEnded).toEqual(signal === 'SIGINT' ? [130, null] : [null, signal]);
      expect(await secondEnded).toEqual([0, null]);
      expect(await list()).toMatchObject([{ names: ['app'] }]);
      expect(existsSync(join(images, 'building'))).toBe(false);
      const connections = () => new Promise((resolve) => server.getConnections((_, count) => resolve(count)));
      await eventually("the first build's apt to end", async () => (await connections()) === 0, 20_000);
    },
  );

  test.each([
    [['../up'], 'cannot name an image'],
    [['--package', 'jq;id'], 'is not the name of a Debian package'],
    [['--mirror', 'http://me:secret@127.0.0.1/debian'], 'no password'],
    [['--from-oci', 'absent.tar'], 'cannot be read'],
    [['--from-oci', '.'], 'is a folder'],
    [['--from-oci', '.', '--package', 'jq'], 'cannot go with --from-oci'],
  ])('refuses %j', async (args, message) => {
    const result = await stack.cli(['image', 'build', ...args]);
    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  });

  test('names all the missing programs in one install line', async () => {
    symlinkSync(which.sync('apt-get'), join(stack.folder, 'apt-get'));
    const { stderr } = await stack.cli(['image', 'build'], { env: { PATH: stack.folder } });
    expect(stderr).toMatch(/feature_unavailable.*apt-get install .*fakeroot .*erofs-utils mmdebstrap/);
  });

  test('doctor speaks of microVMs only once they are wanted, and a backup holds no image', async () => {
    const microvm = async () =>
      JSON.parse((await stack.cli(['doctor', '--json'])).stdout).find(({ name }) => name === 'microvm');
    stack.configure({ sandbox: { microvm: { accel: 'tcg' } } });
    expect(await microvm()).toBeUndefined();
    stack.configure({ sandbox: { provider: 'microvm', microvm: { accel: 'tcg' } } });
    expect((await microvm()).problems).toMatchObject([{ severity: 'blocker', remedy: 'writ image build' }]);
    stack.configure({ sandbox: { microvm: { accel: 'tcg' } } });
    await build('default');
    expect((await microvm()).details).toContainEqual(
      expect.stringMatching(/^image default: Linux, Linux \d/),
    );

    await stack.up();
    const { code } = await stack.cli(['backup', 'copy']).finally(() => stack.cli(['down']));
    expect(code).toBe(0);
    expect(readFileSync(join(stack.folder, 'copy/writ.yaml'), 'utf8')).toContain('tcg');
    expect(existsSync(join(stack.folder, 'copy/images'))).toBe(false);
  });
});
