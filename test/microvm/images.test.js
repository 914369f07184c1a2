import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { imageBuildObstacle, lendKernel } from '../support/images/image-folder.js';
import { addMuslProgram, muslObstacle } from '../support/images/musl.js';
import { ociArchive } from '../support/images/oci-archive.js';
import { microvmSettings } from '../support/microvm.js';
import { eventually, mustRun } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';

const GREET = `#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) { printf("%s %d\\n", getenv("GREETING"), access("/removed", F_OK)); }`;

describeUnless(imageBuildObstacle() ?? muslObstacle(), 'an image from an OCI archive', () => {
  const stack = useStack(() => ({ config: { sandbox: microvmSettings({ folder: 'images' }) } }));

  test('boots with musl and no shell, and cannot be removed while a sandbox runs on it', async () => {
    const { folder, home } = stack();
    const root = join(folder, 'root');
    mkdirSync(root);
    await addMuslProgram(root, 'greet', GREET);
    writeFileSync(join(root, 'removed'), '');
    await mustRun(['tar', '-cf', `${root}.tar`, '-C', root, '.']);
    const layers = [readFileSync(`${root}.tar`), [{ name: '.wh.removed' }]];
    writeFileSync(join(folder, 'image.tar'), await ociArchive(layers, { env: ['GREETING=hello'] }));
    await lendKernel(join(home, 'images'));
    const { digest } = await stack().json(['image', 'build', '--from-oci', 'image.tar']);

    const created = await stack().cli(['env', 'create', '--name', 'box', '--image', digest]);
    expect(created).toMatchObject({ code: 0 });
    expect(await stack().cli(['run', '--env', 'box', '--', 'greet'])).toMatchObject({ stdout: 'hello -1\n' });
    expect((await stack().cli(['image', 'remove', 'default'])).stderr).toContain('image_in_use');

    await stack().cli(['env', 'destroy', 'box', '--discard']);
    await eventually('the sandbox to be released', () => stack().sandboxes().length === 0);
    expect(await stack().cli(['image', 'remove', 'default', '--yes'])).toMatchObject({
      stdout: `Removed ${digest}\n`,
    });
  });
});

describeUnless(imageBuildObstacle(), "Debian's image", () => {
  const stack = useStack(() => ({ config: { sandbox: microvmSettings() } }));

  test("has a coding agent's tools, and none of the build machine's settings", async () => {
    const tools = 'bash ps sudo apt-get curl git python python3 pip node npm';
    const { status, result } = await stack().execute(
      shell(`set -e
        for tool in ${tools}; do command -v $tool >/dev/null; done
        python3 -c 'import ensurepip, ssl, venv'
        sudo id -u
        ls /etc/apt/apt.conf.d /etc/apt/auth.conf.d /etc/apt/sources.list.d | xargs
        find /usr/share/man /var/lib/apt/lists -type f ! -name lock | wc -l`),
    );
    expect({ status, stdout: result.stdout.text }).toEqual({
      status: 'completed',
      stdout:
        '0\n/etc/apt/apt.conf.d: 00writ 01autoremove 70debconf /etc/apt/auth.conf.d: /etc/apt/sources.list.d: debian.sources\n0\n',
    });
  });
});
