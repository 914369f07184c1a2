import { createHash } from 'node:crypto';
import {
  existsSync,
  lstatSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test, vi } from 'vitest';
import { FolderWriter } from '../../dist/cli/copy/folder-writer.js';
import { temporaryFolder } from '../support/processes.js';
import { repositoryWith, sh, writeFiles } from '../support/repositories.js';

const top = temporaryFolder('writer');
vi.stubEnv('WRIT_HOME', join(top, 'home'));
afterAll(() => rmSync(top, { recursive: true, force: true }));
let count = 0;
const fresh = (contents = {}) => writeFiles(join(top, String(count++)), contents);
const read = (...parts) => readFileSync(join(...parts), 'utf8');

async function write(folder, name, text, { open = async () => [Buffer.from(text)], ...options } = {}) {
  const writer = new FolderWriter(folder, options);
  const sha256 = createHash('sha256').update(text).digest('hex');
  const { state } = await writer.write({ path: name, name, sha256, mode: '0644', open });
  await writer.finish();
  return state;
}

test.each([
  '.git',
  '.git/hooks/pre-commit',
  'a/b/.git/config',
  '.GIT/config',
  '.git. /config',
  'GIT~1/config',
  '.g\u200cit/config',
  '.git::$INDEX_ALLOCATION/config',
  'a\\.git\\config',
])('%j is never written', async (name) => {
  const folder = fresh();
  expect([await write(folder, name, 'x', { force: true }), readdirSync(folder)]).toEqual(['git', []]);
});

test.each(['.gitignore', '.github/ci.yml', 'app.git/a', '__proto__', 'constructor'])(
  '%j is an ordinary name',
  async (name) => {
    const folder = fresh();
    expect([await write(folder, name, '1'), await write(folder, name, '2'), read(folder, name)]).toEqual([
      'written',
      'written',
      '2',
    ]);
  },
);

test('a git directory is known under any name, and by any way to it', async () => {
  const folder = fresh();
  sh(folder, 'git init -q --separate-git-dir store .; ln -s store/refs door');
  expect(await write(folder, 'store/config', 'x', { force: true })).toBe('git');
  for (const target of ['store', 'door/new', 'other/.git/hooks'])
    await expect(write(join(folder, target), 'a', 'x')).rejects.toThrow('git directory');
  expect(await write(repositoryWith(join(folder, 'store/checkout'), { a: '' }), 'b', 'x')).toBe('written');
});

test('a workload cannot lay out a bare repository', async () => {
  const folder = fresh();
  const states = [];
  for (const name of ['HEAD', 'config', 'objects/a', 'refs/a', 'commondir'])
    states.push(await write(folder, `sub/${name}`, 'ref: refs/heads/main\n', { force: true }));
  expect(states).toEqual(['written', 'written', 'written', 'failed', 'failed']);
});

test('no link is followed and no folder is replaced, even by force', async () => {
  const elsewhere = fresh({ a: 'theirs' });
  const folder = fresh({ 'full/a': 'mine' });
  symlinkSync(elsewhere, join(folder, 'door'));
  symlinkSync(join(elsewhere, 'a'), join(folder, 'link'));
  for (const name of ['door/a', 'door/new/b', 'full', 'full/a/b', '../out', '/out'])
    expect([name, await write(folder, name, 'x', { force: true })]).toEqual([name, 'failed']);
  expect(await write(folder, 'link', 'x')).toBe('conflict');
  expect(await write(folder, 'link', 'x', { force: true })).toBe('written');
  expect(lstatSync(join(folder, 'link')).isFile()).toBe(true);
  expect([readdirSync(elsewhere), read(elsewhere, 'a'), read(folder, 'full/a')]).toEqual([
    ['a'],
    'theirs',
    'mine',
  ]);
  expect(existsSync(join(top, 'out'))).toBe(false);
});

test('a download that breaks off, is wrong, or is overtaken by an edit leaves the file alone', async () => {
  const folder = fresh();
  await write(folder, 'a', 'old');
  async function* broken() {
    yield Buffer.from('ne');
    throw new Error('cut');
  }
  for (const open of [async () => broken(), async () => [Buffer.from('other')]])
    expect([await write(folder, 'a', 'new', { open }), read(folder, 'a')]).toEqual(['failed', 'old']);
  const edited = async () => {
    writeFileSync(join(folder, 'a'), 'mine');
    return [Buffer.from('new')];
  };
  expect(await write(folder, 'a', 'new', { open: edited })).toBe('failed');
  expect([readdirSync(folder), read(folder, 'a')]).toEqual([['a'], 'mine']);
});

test("a file that Writ wrote becomes the user's once it is committed, for a sandbox that may hold an old copy", async () => {
  const folder = repositoryWith(fresh(), { a: '' });
  await write(folder, 'made', '1');
  expect(await write(folder, 'made', '2', { mayBeStale: true })).toBe('written');
  sh(folder, 'git add made; git commit -qm made');
  expect([await write(folder, 'made', '1', { mayBeStale: true }), read(folder, 'made')]).toEqual([
    'conflict',
    '2',
  ]);
});

test('a damaged record permits nothing', async () => {
  const folder = fresh();
  await write(folder, 'a', '1');
  sh(join(top, 'home/copies'), 'for file in *; do echo "{" > $file; done');
  expect([await write(folder, 'a', '2'), read(folder, 'a')]).toEqual(['conflict', '1']);
});
