import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, test, vi } from 'vitest';
import { trackFolder, treeOf } from '../support/local-workspace.js';
import { temporaryFolder } from '../support/processes.js';
import { repositoryWith, sh, writeFiles } from '../support/repositories.js';

const top = temporaryFolder('changes');
vi.stubEnv('WRIT_HOME', join(top, 'home'));
afterAll(() => rmSync(top, { recursive: true, force: true }));
let count = 0;
const fresh = () => join(top, String(count++));
const pathsOf = ({ files }) => files.map(({ path }) => path);

/** A tracked folder, and the user's copy of it. The files are old enough for their status to be trusted. */
async function tracking(folder) {
  const user = `${folder}-user`;
  sh(top, `cp -a ${folder} ${user}`);
  await sleep(30);
  return { folder, user, tracked: await trackFolder(folder) };
}

test('new files are ignored exactly as git ignores them', async () => {
  const { folder, tracked } = await tracking(
    repositoryWith(fresh(), {
      '.gitignore': '\ufeff*.log\r\n/top\r\nbuild/\r\nsrc/**/gen\r\n\\#hash\r\nvoilà\r\nCase\r\n',
      'a[1]/.gitignore': '!build/\n/here\ndeep/only\n*.tmp\n!keep.tmp\nspace \n',
    }),
  );
  writeFiles(folder, { '.git/info/exclude': 'excluded\n' });
  const names = [
    'x.log',
    'top',
    'build/x',
    'src/y/gen',
    '#hash',
    'voilà',
    'case',
    'here',
    'deep/only',
    'x.tmp',
    'keep.tmp',
    'space',
    'excluded',
    '...',
  ];
  for (const prefix of ['', 'a[1]/', 'a[1]/sub/', 'a1/'])
    writeFiles(folder, Object.fromEntries(names.map((name) => [prefix + name, ''])));
  const expected = sh(folder, 'git ls-files -z --others --exclude-standard').split('\0').filter(Boolean);
  expect(pathsOf(await tracked.changes())).toEqual(expected);
});

test("a nested repository's files come back under its own rules, without its .git", async () => {
  const { folder, tracked } = await tracking(repositoryWith(fresh(), { '.gitignore': '*.log' }));
  repositoryWith(join(folder, 'nested'), { '.gitignore': 'own', own: '', 'deep/a.log': '' });
  expect(pathsOf(await tracked.changes())).toEqual(['nested/.gitignore', 'nested/deep/a.log']);
});

test('a vendored node_modules counts, and a file stays tracked when a new rule ignores it', async () => {
  const { folder, tracked } = await tracking(repositoryWith(fresh(), { 'node_modules/a/x': '', kept: '' }));
  writeFiles(folder, { '.gitignore': 'kept', 'node_modules/b/x': '', 'other/node_modules/x': '' });
  expect(pathsOf(await tracked.changes())).toEqual(['.gitignore', 'node_modules/b/x']);
});

test('swapped folders and hard links are changes, and a touched file or a pipe is none', async () => {
  const { folder, user, tracked } = await tracking(
    writeFiles(fresh(), { 'a/d/x': '1', 'b/d/x': '2', same: 's' }),
  );
  sh(folder, 'mv a c; mv b a; mv c b; touch same; ln same hard; mkfifo pipe');
  const changes = await tracked.changes();
  expect(pathsOf(changes)).toEqual(['a/d/x', 'b/d/x', 'hard']);
  await tracked.apply(changes, user);
  expect(treeOf(user)).toEqual({ 'a/d/x': '2', 'b/d/x': '1', same: 's', hard: 's' });
});

test('a change is seen however many diffs have found its folder unchanged', async () => {
  const { folder, tracked } = await tracking(
    writeFiles(fresh(), { 'd/.gitignore': 'x', 'd/a': '0', 'd/b': '0', 'e/c': '0' }),
  );
  const after = async (script) => {
    sh(folder, script);
    await sleep(30);
    const seen = pathsOf(await tracked.changes());
    expect(pathsOf(await tracked.changes())).toEqual(seen);
    return seen;
  };
  expect(await after('touch d/x')).toEqual([]);
  expect(await after('printf 1 > d/a; rm d/b')).toEqual(['d/a', 'd/b']);
  expect(await after('printf 0 | tee d/a d/b; rm -r e')).toEqual(['e/c']);
  expect(await after('touch e; : > d/.gitignore')).toEqual(['d/.gitignore', 'd/x', 'e', 'e/c']);
});

test('a name that is not UTF-8 is reported, and stops an apply', async () => {
  const { folder, user, tracked } = await tracking(writeFiles(fresh(), { a: '' }));
  sh(folder, `touch b "$(printf 'c\\377')"`);
  const { conflicts } = await tracked.apply(await tracked.changes(), user);
  expect([conflicts, treeOf(user)]).toEqual([[{ path: 'c\ufffd', why: 'its name is not UTF-8' }], { a: '' }]);
});

test("large files come back, a rewritten text makes a valid patch, and the user's permissions stay", async () => {
  const lines = (word) => Array.from({ length: 4000 }, (_, line) => `${word} ${line}`).join('\n');
  const { folder, user, tracked } = await tracking(
    writeFiles(fresh(), { text: lines('old'), large: Buffer.alloc(17 << 20) }),
  );
  sh(writeFiles(folder, { text: lines('new') }), 'chmod +x text');
  const patched = writeFiles(fresh(), { text: lines('old') });
  execFileSync('git', ['apply'], { cwd: patched, input: await tracked.patch(await tracked.changes()) });
  expect(treeOf(patched).text).toBe(`* ${lines('new')}`);

  sh(folder, 'echo more >> large');
  sh(user, 'chmod 640 text large');
  await tracked.apply(await tracked.changes(), user);
  expect(sh(user, `cmp large ${folder}/large; cmp text ${folder}/text; stat -c %a text large`)).toBe(
    '750\n640\n',
  );
});

test('a failure halfway through an apply puts every file back', async () => {
  const { folder, user, tracked } = await tracking(writeFiles(fresh(), { a: '0', 'b/gone': '0' }));
  // Only the last write, which would make z a git directory, is refused.
  sh(writeFiles(folder, { a: '1', 'z/HEAD': '', 'z/commondir': '' }), 'rm -r b');
  const { conflicts } = await tracked.apply(await tracked.changes(), user);
  expect(conflicts).toEqual([{ path: 'z/commondir', why: expect.stringContaining('git directory') }]);
  expect([treeOf(user), sh(user, 'ls -A')]).toEqual([{ a: '0', 'b/gone': '0' }, 'a\nb\n']);
});

test('paths that a forged list of changes names are never written outside the folder', async () => {
  const { folder, user, tracked } = await tracking(writeFiles(fresh(), { a: '' }));
  const outside = fresh();
  mkdirSync(outside);
  symlinkSync(outside, join(writeFiles(folder, { file: 'x' }), 'link'));
  const changes = await tracked.changes();
  const [{ after }, link] = changes.files;
  for (const path of ['link/x', `../${count - 1}/x`, `${outside}/x`, '.git/hooks/x']) {
    const { conflicts } = await tracked.apply({ ...changes, files: [link, { path, after }] }, user);
    expect([conflicts.map((conflict) => conflict.path), treeOf(user), treeOf(outside)]).toEqual([
      [path],
      { a: '' },
      {},
    ]);
  }
});

test('an older state is refused once a later one has been applied', async () => {
  const { folder, user, tracked } = await tracking(writeFiles(fresh(), { a: '0' }));
  const older = await tracked.changes();
  writeFiles(folder, { a: '1' });
  await tracked.apply(await tracked.changes(), user);
  await expect(tracked.apply(older, user)).rejects.toMatchObject({ code: 'invalid_request' });
});
