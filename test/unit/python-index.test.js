import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Mirrors, pipIndexIn } from '../../dist/egress/packages/mirrors.js';
import { temporaryFolder } from '../support/processes.js';

test("a host without pip takes the Python index from pip's variable or file, less its login", async () => {
  const home = temporaryFolder('no-pip');
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(home, { recursive: true });
  });
  for (const name of ['PATH', 'HOME']) vi.stubEnv(name, home);
  for (const name of [
    'PIP_INDEX_URL',
    'PIP_CONFIG_FILE',
    'UV_DEFAULT_INDEX',
    'UV_INDEX_URL',
    'XDG_CONFIG_HOME',
  ])
    vi.stubEnv(name, undefined);
  const index = async () => String(await new Mirrors({ pypi: {} }).addressOf('pypi'));

  mkdirSync(join(home, '.config/pip'), { recursive: true });
  const settings =
    '[global]\nextra-index-url = https://extra.test\nindex-url = https://me:pw@file.test/simple\n';
  writeFileSync(join(home, '.config/pip/pip.conf'), settings);
  expect(await index()).toBe('https://file.test/simple/');
  vi.stubEnv('PIP_INDEX_URL', 'https://variable.test/simple');
  expect(await index()).toBe('https://variable.test/simple/');
});

test.each([
  ['nothing is set', "global.extra-index-url='https://extra.test'\n", undefined],
  ['a file sets it', "global.index-url='https://global.test'\n", 'https://global.test'],
  [
    'the install section sets it too',
    "download.index-url='https://download.test'\nglobal.index-url='https://global.test'\ninstall.index-url='https://install.test'\n",
    'https://install.test',
  ],
  [
    'a variable sets it too',
    ":env:.index-url='https://variable.test'\ninstall.index-url='https://install.test'\n",
    'https://variable.test',
  ],
  ['it is a folder', "global.index-url='file:///opt/wheels'\n", 'file:///opt/wheels'],
])("pip's index is read from its settings when %s", (_, settings, index) => {
  expect(pipIndexIn(settings)).toBe(index);
});

test("a host whose pip names no index takes pip's default, and a folder is not used as an index", async () => {
  const home = temporaryFolder('pip');
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(home, { recursive: true });
  });
  const python = `#!/bin/sh\nif [ "$1" = -m ]; then echo "$SETTINGS"; else echo https://default.test/simple; fi\n`;
  writeFileSync(join(home, 'python3'), python, { mode: 0o755 });
  vi.stubEnv('PATH', home);
  const index = async () => (await new Mirrors({ pypi: {} }).addressOf('pypi'))?.href;
  vi.stubEnv('SETTINGS', '');
  expect(await index()).toBe('https://default.test/simple/');
  vi.stubEnv('SETTINGS', ":env:.index-url='file:///opt/wheels'");
  vi.stubEnv('PIP_INDEX_URL', 'https://fallback.test');
  expect(await index()).toBe('https://fallback.test/');
});
