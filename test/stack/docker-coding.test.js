import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, inject, test } from 'vitest';
import {
  dockerAt,
  dockerObstacle,
  dockerSettings,
  HELPER_IMAGE,
  IMAGE_CONTENTS,
} from '../support/docker-engine.js';
import { addProgram } from '../support/images/programs.js';
import { ensureImage } from '../support/images/variants.js';
import { treeOf } from '../support/local-workspace.js';
import { repositoryWith, sh } from '../support/repositories.js';
import { describeUnless, useStack } from '../support/setups.js';
import { change, shell, workspace } from '../support/stack.js';

describeUnless(dockerObstacle(), 'coding on Docker', () => {
  const stack = useStack(() => ({ config: { sandbox: dockerSettings(inject('dockerSocket')) } }));
  const outputOf = async (command, more) => {
    const { error, result } = await stack().execute(shell(command, more));
    expect(error, result?.stderr.text).toBeUndefined();
    return result.stdout.text;
  };

  /** It has settings of its own, and a git that says who runs it. */
  const imageRef = 'writ-test/configured:1';
  beforeAll(() =>
    ensureImage(
      dockerAt(inject('dockerSocket')),
      imageRef,
      async (root) => {
        await IMAGE_CONTENTS[HELPER_IMAGE](root);
        await addProgram(root, '/usr/bin/git');
        for (const folder of ['etc', 'usr/local/bin', 'usr/local/etc'])
          mkdirSync(join(root, folder), { recursive: true });
        writeFileSync(join(root, 'etc/gitconfig'), '[user]\n\tname = Image\n');
        writeFileSync(join(root, 'usr/local/etc/npmrc'), 'registry=http://registry.test\n');
        writeFileSync(
          join(root, 'usr/local/bin/git'),
          '#!/bin/sh\nid -u >> /tmp/users; exec /bin/git "$@"\n',
          { mode: 0o755 },
        );
      },
      'ENV PAGER=less EDITOR= PATH=/bin',
    ),
  );

  test('git commits, and npm installs into the home, with no setup', async () => {
    const tool = workspace({
      'tool/package.json': JSON.stringify({ name: 'tool', version: '1.0.0', bin: { tool: 'main.js' } }),
      'tool/main.js': '#!/usr/bin/env node\nconsole.log("tool ran")',
    });
    const script = `set -e; git init -q; git add .; git commit -qm one; git log --format=%an
      npm install -g --offline --silent ./tool; tool; command -v tool; echo $PAGER $LANG`;
    expect(await outputOf(script, tool)).toBe('Writ\ntool ran\n/home/writ/.local/bin/tool\ncat C.UTF-8\n');
  });

  test("an image's variables and settings win over the defaults, and a request's over both", async () => {
    const script =
      'echo "$PAGER,$EDITOR,$NPM_CONFIG_GLOBALCONFIG"; git config user.name; git config user.email';
    expect(await outputOf(script, { environment: { imageRef } })).toBe(
      'less,,/usr/local/etc/npmrc\nImage\nsandbox@writ.invalid\n',
    );
    expect(await outputOf('echo $PAGER', { environment: { imageRef, env: { PAGER: 'more' } } })).toBe(
      'more\n',
    );
  });

  test("the image's git tells what is tracked and brings commits home, never as root, and runs nothing of a hostile .git", async () => {
    const contents = { '.gitignore': '*.log\n', a: '0\n', 'kept.log': '0\n', 'ignored.log': '0\n' };
    const folder = repositoryWith(join(stack().folder, 'project'), contents);
    sh(folder, 'git add -f kept.log; git commit -qm kept');
    const writ = (...args) => stack().cli(args, { cwd: folder });
    await writ('env', 'create', '--name', 'dev', '--image', imageRef, '--from', '.', '--all');
    const environment = { id: 'dev' };
    await outputOf(
      `for file in a *.log; do echo 1 >> $file; done; git commit -qam inside
       for key in core.fsmonitor core.pager core.sshCommand diff.external; do git config $key 'touch /tmp/ran'; done`,
      { environment },
    );
    expect((await writ('diff', 'dev', '--name-status')).stdout).toMatch(/^M\s+a\nM\s+kept\.log\n$/);
    expect((await writ('apply', 'dev', '--branch', 'agent')).code).toBe(0);
    expect(sh(folder, 'git log --format=%s ..agent')).toBe('inside\n');
    expect((await writ('apply', 'dev')).code).toBe(0);
    expect(treeOf(folder)).toEqual({ ...contents, a: '0\n1\n', 'kept.log': '0\n1\n' });
    expect(await outputOf('ls /tmp; sort -u /tmp/users', { environment })).toBe('users\n1000\n');
    await stack().execute(change('dev', 'destroy'));
  });

  test('changes come home from an image that has no git', async () => {
    const folder = repositoryWith(join(stack().folder, 'no-git'), { a: '0\n' });
    const args = [
      'run',
      '--image',
      HELPER_IMAGE,
      '--from',
      '.',
      '--apply',
      '--',
      'echo 1 >> a; echo new > b',
    ];
    expect((await stack().cli(args, { cwd: folder })).code).toBe(0);
    expect(treeOf(folder)).toEqual({ a: '0\n1\n', b: 'new\n' });
  });
});
