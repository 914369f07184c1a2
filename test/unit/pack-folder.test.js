import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, expect, test } from 'vitest';
import { withoutCredentials } from '../../dist/client/adapters/local-folder/git-config.js';
import { packFolder } from '../../dist/client/adapters/local-folder/pack-folder.js';
import { subfolderRepository } from '../../dist/client/adapters/local-folder/subfolder-repository.js';
import { temporaryFolder } from '../support/processes.js';
import { repositoryWith, sh, writeFiles } from '../support/repositories.js';

const top = temporaryFolder('pack');
afterAll(() => rmSync(top, { recursive: true, force: true }));
let count = 0;
const fresh = () => join(top, String(count++));

async function copyOf(folder, options) {
  const copy = fresh();
  mkdirSync(copy);
  execFileSync('tar', ['-x', '-C', copy], { input: await buffer(packFolder(folder, options)) });
  return copy;
}
const holders = (folder) => sh(folder, 'grep -rl TOKEN . | sort').split('\n').filter(Boolean);
const filesIn = (folder) =>
  sh(folder, 'find . -name .git -prune -o ! -type d -printf "%P\\n" | LC_ALL=C sort | xargs').trim();

const CREDENTIALS = `
  dir=$(git rev-parse --absolute-git-dir)
  git config remote.origin.url https://ada:TOKEN@git.test/app.git
  git config remote.origin.pushurl https://TOKEN@git.test/app.git
  git config remote.origin.proxy ada:TOKEN@proxy.test:3128
  git config remote.query.url 'https://git.test/app.git?private_token=TOKEN'
  git config remote.bare.url ada:TOKEN@git.test:app.git
  git config remote.command.url 'ext::tunnel --key TOKEN'
  git config branch.other.remote https://TOKEN@git.test/app.git
  git config url.https://x:TOKEN@git.test/.insteadOf short:
  git config http.https://git.test/.extraheader 'AUTHORIZATION: basic TOKEN'
  git config credential.helper '!f() { echo password=TOKEN; }; f'
  git config lfs.url https://ada:TOKEN@git.test/lfs
  git config lfs.https://TOKEN@git.test/lfs.access basic
  git config alias.deploy '!deploy TOKEN'
  git config some.tool TOKEN
  git config extensions.worktreeConfig true
  git config --worktree http.extraheader TOKEN
  git config include.path more
  printf '[http]\\nextraheader = TOKEN\\n[user]\\nname = Included\\n' > "$dir/more"
  echo '# url = https://TOKEN@git.test' >> "$dir/config"
  cp "$dir/config" "$dir/config.bak"
  mkdir -p "$dir/hooks" "$dir/lfs/logs" "$dir/objects/info"
  echo 'notify TOKEN' | tee "$dir/hooks/post-commit" "$dir/lfs/logs/1.log"
  echo https://TOKEN@git.test/objects > "$dir/objects/info/http-alternates"
  printf '%s\\t\\tbranch main of https://TOKEN@git.test/app\\n' "$(git rev-parse HEAD)" > "$dir/FETCH_HEAD"
  git update-ref --create-reflog -m 'pull https://ada:TOKEN@git.test/app.git: Fast-forward' refs/heads/pulled HEAD`;

test.each([false, true])('git works on the copy and has no credential, with all: %s', async (all) => {
  const library = repositoryWith(fresh(), { 'lib.js': '' });
  const folder = repositoryWith(fresh(), { 'a.js': '1' });
  sh(
    folder,
    `git submodule -q add ${library} deps/config; git commit -qm second; echo 2 > a.js; git stash -q`,
  );
  sh(
    folder,
    `git clone -q ${library} nested; git clone -q --bare ${library} mirror; git worktree add -q ${fresh()}`,
  );
  for (const place of ['.', 'deps/config', 'nested', 'mirror']) sh(join(folder, place), CREDENTIALS);
  sh(folder, 'echo "[http] extraheader = TOKEN" > "$(echo .git/worktrees/*)/config.worktree"');
  const look = `git status --short; git log --format=%s; git stash list; git reflog pulled; git submodule status
    git fsck --no-dangling; for place in deps/config nested mirror; do git -C $place log --oneline; done`;

  const copy = await copyOf(folder, { all });
  expect(holders(copy)).toEqual([]);
  expect(sh(copy, look)).toBe(sh(folder, look).replace('ada:TOKEN@', ''));
  expect(sh(copy, 'git remote get-url origin; git ls-remote --get-url short:b; git config user.name')).toBe(
    'https://git.test/app.git\nhttps://git.test/b\nIncluded\n',
  );
  expect(sh(copy, 'echo 3 > a.js; git commit -qam third; git log -1 --format=%s')).toBe('third\n');
  expect(holders(await copyOf(join(folder, 'mirror'), { all }))).toEqual([]);
  expect(holders(await copyOf(join(folder, '.git'), { all }))).toEqual([]);
});

test("git's credentials among the working files stay out too", async () => {
  const folder = repositoryWith(fresh(), { 'shared.gitconfig': '[pull]\nrebase\n' });
  writeFiles(folder, {
    '.gitmodules': '[submodule "a"]\n\turl = "https://ada:TOKEN@git.test/a"\n',
    '.lfsconfig': '[lfs]\n\turl = https://TOKEN@git.test/lfs\n',
    '.git-credentials': 'TOKEN',
    'my logins': 'TOKEN',
    'own.gitconfig': '[http]\nextraheader = TOKEN\n',
    deploy_key: 'TOKEN',
  });
  sh(
    folder,
    `git config credential.helper 'store --file="my logins"'; git config core.sshCommand 'ssh -i deploy_key'
    git config includeIf.onbranch:main.path ../own.gitconfig; git config include.path ../shared.gitconfig`,
  );
  const copy = await copyOf(folder);
  expect([holders(copy), filesIn(copy)]).toEqual([[], '.gitmodules .lfsconfig shared.gitconfig']);
  expect(sh(copy, 'git config -f .gitmodules submodule.a.url; git config pull.rebase')).toBe(
    'https://git.test/a\ntrue\n',
  );
});

test('a setting keeps its quotes, backslashes and line breaks', async () => {
  const folder = repositoryWith(fresh(), { a: '' });
  sh(folder, `git config user.name ' A "B" \\ # é\nC'; git config 'branch.a."b.merge' refs/heads/x`);
  const look = 'git config user.name; git config --get-regexp ^branch';
  expect(sh(await copyOf(folder), look)).toBe(sh(folder, look));
});

test.each([
  ['https://ada:p@ss@git.test/a', 'https://git.test/a'],
  ['https://ada:p/ss@git.test/a', 'https://git.test/a'],
  ['https://ada:p@ss/word@git.test/a', 'https://git.test/a'],
  ['https://ada:pass/@git.test/a', 'https://git.test/a'],
  ['https://ada:pass@git.test/@team/a', 'https://git.test/@team/a'],
  ['HTTPS://key@git.test:8443/@team/a', 'HTTPS://git.test:8443/@team/a'],
  ['https://git.test:8443/@team/a', 'https://git.test:8443/@team/a'],
  ['ssh://git:pass@git.test/a', 'ssh://git@git.test/a'],
  ['git@git.test:team/a.git', 'git@git.test:team/a.git'],
])('%s goes in as %s', (url, clean) => {
  expect(withoutCredentials(url)).toBe(clean);
});

test('a password in a URL with no scheme stays out, wherever the configuration has it', async () => {
  const folder = repositoryWith(fresh(), { a: '' });
  sh(
    folder,
    `git config url.ada:hunter2@git.test:.insteadOf forge:; git config url.other:.insteadOf ada:hunter2@git.test:
    git config branch.main.remote ada:hunter2@git.test:a; git config branch.main.merge refs/heads/main`,
  );
  const config = sh(await copyOf(folder), 'cat .git/config');
  expect(config).toContain('refs/heads/main');
  expect(config).not.toContain('hunter2');
});

test('a file that an included configuration includes stays out', async () => {
  const folder = repositoryWith(fresh(), { a: '' });
  sh(
    folder,
    `mkdir conf; git config include.path ../conf/outer; git config -f conf/outer include.path inner
    git config -f conf/inner http.extraHeader hunter2; touch conf/other`,
  );
  expect(sh(await copyOf(folder), 'ls conf').trim()).toBe('other');
});

const ignoring = { '.gitignore': '.env\nbuild\n', '.env': '', kept: '' };

test('ignored files stay out of submodules, nested repositories and folders that are in no repository', async () => {
  const outer = writeFiles(fresh(), { plain: '' });
  writeFiles(join(outer, 'loose'), ignoring);
  const folder = repositoryWith(join(outer, 'app'), ignoring);
  sh(folder, `git submodule -q add ${repositoryWith(fresh(), { '.gitignore': 'key' })} sub; touch sub/key`);
  repositoryWith(join(folder, 'nested'), { '.gitignore': 'key', key: '' });
  expect(filesIn(await copyOf(outer))).toBe(
    'app/.gitignore app/.gitmodules app/kept app/nested/.gitignore app/sub/.gitignore loose/.gitignore loose/kept plain',
  );
});

test("a subfolder obeys its repository's rules, unless it is itself ignored", async () => {
  const folder = repositoryWith(fresh(), { ...ignoring, 'src/a': '', 'src/.env': '', 'build/out': '' });
  expect(filesIn(await copyOf(join(folder, 'src')))).toBe('a');
  expect(filesIn(await copyOf(join(folder, 'build')))).toBe('out');
  expect(filesIn(await copyOf(writeFiles(fresh(), { '.gitignore': '*', python: '' })))).toBe(
    '.gitignore python',
  );
});

test('a worktree and its submodule go in with their own git directories, and no credential', async () => {
  const folder = repositoryWith(fresh(), { a: '' });
  const side = fresh();
  sh(folder, `git submodule -q add ${repositoryWith(fresh(), { b: '' })} sub; git commit -qm sub`);
  sh(
    folder,
    `git worktree add -qb side ${side}; cd ${side}; git submodule -q update --init; echo 1 > a; git add a`,
  );
  for (const place of [side, join(side, 'sub')])
    sh(place, 'git config http.extraheader TOKEN; git config remote.own.url https://a:TOKEN@git.test/a');
  const copy = await copyOf(side);
  rmSync(folder, { recursive: true });
  expect(holders(copy)).toEqual([]);
  expect(sh(copy, 'git status -sb; git commit -qm more; git -C sub log --format=%s')).toBe(
    '## side\nM  a\nfirst\n',
  );
});

test('a .git file that names a repository which does not know the folder brings nothing of it', async () => {
  const other = repositoryWith(fresh(), { a: 'TOKEN' });
  const folder = writeFiles(fresh(), { '.git': `gitdir: ${other}/.git\n` });
  expect(sh(await copyOf(folder), 'find . -type f')).toBe('./.git\n');
});

test("a subfolder's repository has its history, index and ignore rules, and nothing of other folders", async () => {
  const top = repositoryWith(fresh(), {
    '.gitignore': '*.log\n/apps/*/out/\n/docs\n',
    'apps/web/a': '0',
    other: 'TOKEN',
  });
  const folder = join(top, 'apps/web');
  sh(
    folder,
    'echo 1 > a; git commit -qam web; echo TOKEN > ../../other; git commit -qam TOKEN; echo 2 > b; git add b',
  );
  const { entries } = subfolderRepository(folder);
  expect(subfolderRepository(folder).entries).toEqual(entries);
  const copy = writeFiles(await copyOf(folder, { extra: entries }), { 'x.log': '', 'out/x': '', docs: '' });
  expect(sh(copy, 'git fsck --strict; git log --format=%s; git status -sb')).toBe(
    'web\nfirst\n## main\nA  b\n?? docs\n',
  );
  expect(sh(copy, 'git cat-file --batch --batch-all-objects')).not.toContain('TOKEN');
});

test('a tracked path that has become a folder or a link brings nothing along', async () => {
  const folder = repositoryWith(fresh(), { ...ignoring, 'docs/a': '' });
  const elsewhere = writeFiles(fresh(), { a: 'TOKEN' });
  sh(folder, `rm -r kept docs; mkdir kept; touch kept/.env kept/new; ln -s ${elsewhere} docs`);
  const copy = await copyOf(folder);
  expect([holders(copy), filesIn(copy)]).toEqual([[], '.gitignore docs kept/new']);
});

test('a merge that is under way can be finished on the copy', async () => {
  const folder = repositoryWith(fresh(), { a: '' });
  sh(
    folder,
    'git switch -qc side; echo 1 > b; git add b; git commit -qm side; git switch -q main; git merge -q --no-ff --no-commit side',
  );
  expect(sh(await copyOf(folder), 'git commit -q --no-edit; git log -1 --format=%s HEAD^2')).toBe('side\n');
});

test('a repository that git cannot read is refused, and not copied whole', async () => {
  const folder = repositoryWith(fresh(), { ...ignoring, 'src/.env': '' });
  writeFiles(folder, { '.git/config': '[broken' });
  for (const [place, all] of [
    ['.', false],
    ['src', false],
    ['.', true],
  ])
    await expect(copyOf(join(folder, place), { all })).rejects.toMatchObject({ code: 'invalid_request' });
});
