import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { apply, workspaceFrom } from '../../dist/cli/local.js';
import { Writ } from '../../dist/client/index.js';
import { treeOf } from '../support/local-workspace.js';
import { mcpSession } from '../support/mcp.js';
import { repositoryWith, sh, writeFiles } from '../support/repositories.js';
import { sandboxOfProject, useStack } from '../support/setups.js';
import { change, shell } from '../support/stack.js';

const stack = useStack(() => ({ config: { sandbox: sandboxOfProject() } }));
let count = 0;

const LINES = '1\n2\n3\n4\n5\n6\n7\n';
const COMMIT = 'git -c user.name=Bot -c user.email=bot@example.invalid commit -q';
const fresh = () => join(stack().folder, `project-${count++}`);
const writIn =
  (folder) =>
  (...args) =>
    stack().cli(args, { cwd: folder });

function project(contents) {
  const folder = repositoryWith(fresh(), contents);
  return { folder, writ: writIn(folder) };
}

async function inside(id, command) {
  const { error, result } = await stack().execute(shell(command, { environment: { id } }));
  expect(error, result?.stderr.text).toBeUndefined();
  return result.stdout.text;
}

async function environment(writ, ...args) {
  const id = JSON.parse((await writ('env', ...args)).stdout).result.environmentId;
  onTestFinished(() => stack().execute(change(id, 'destroy', {}, { discard: true })));
  return id;
}

const namesOf = async (id) =>
  (await stack().http('GET', `/v1/operations/${id}/changes`)).body.files.map(({ path }) => path);

describe('a one-off run', () => {
  test('every kind of change is in the patch, and is merged with what the user did meanwhile', async () => {
    const { folder, writ } = project({
      '.gitignore': 'out\n',
      edit: LINES,
      gone: 'x',
      old: `old\n${LINES}`,
      tool: '',
    });
    const script = `sed -i s/7/seven/ edit; rm gone; mv old new; chmod +x tool; ln -s edit link; printf '\\0\\377' > bin
      mkdir -p out node_modules/a; touch out/a node_modules/a/index.js; echo evil > .git/hooks/pre-commit`;
    sh(folder, 'cp -a . ../pristine');
    await writ('run', '--from', '.', '--id', 'kinds', '--', `mkdir -p .git/hooks; ${script}`);
    const { stdout: patch, code } = await writ('diff', 'kinds');
    expect([code, patch]).toEqual([0, expect.stringContaining('rename from old\nrename to new\n')]);
    const expected = {
      '.gitignore': 'out\n',
      edit: LINES.replace('7', 'seven'),
      new: `old\n${LINES}`,
      tool: '* ',
      link: '-> edit',
      bin: '\0\xff',
    };
    const pristine = writeFiles(join(folder, '../pristine'), { '../kinds.patch': patch });
    sh(pristine, 'git apply ../kinds.patch');
    expect(treeOf(pristine)).toEqual(expected);

    sh(folder, 'sed -i s/1/one/ edit; echo mine >> old');
    const gitBefore = treeOf(join(folder, '.git'));
    // The folder is found again from anywhere.
    expect(await stack().cli(['apply', 'kinds'])).toMatchObject({ code: 0 });
    const merged = { ...expected, edit: expected.edit.replace('1', 'one'), new: `${expected.new}mine\n` };
    expect([treeOf(folder), treeOf(join(folder, '.git'))]).toEqual([merged, gitBefore]);
    expect(await writ('apply', 'kinds')).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('nothing to apply'),
    });
  });

  test('--apply applies only if the command and its --verify succeed, also in a folder with no git', async () => {
    const folder = writeFiles(fresh(), { a: '0', 'node_modules/x': '0' });
    const run = (...args) => writIn(folder)('run', '--from', '.', '--apply', ...args);
    expect((await run('--', 'printf 1 > a; exit 3')).code).toBe(3);
    expect((await run('--verify', 'false', '--', 'printf 2 > a')).code).toBe(1);
    expect(treeOf(folder).a).toBe('0');
    expect((await run('--verify', 'grep 3 a', '--', 'printf 3 | tee a node_modules/x')).code).toBe(0);
    expect(treeOf(folder)).toEqual({ a: '3', 'node_modules/x': '0' });
  });

  test('a conflict changes nothing, names the files and exits 1, and --exclude applies the rest', async () => {
    const { folder, writ } = project({ both: '0', deleted: '0', fine: '0', stashed: '0' });
    writeFiles(folder, { stashed: 'uncommitted' });
    await writ(
      'run',
      '--from',
      '.',
      '--id',
      'clash',
      '--',
      'git checkout -q .; rm deleted; printf 1 | tee both fine',
    );
    const mine = treeOf(writeFiles(folder, { both: 'mine', deleted: 'mine' }));
    const { code, stderr } = await writ('apply', 'clash');
    const named = Array.from(stderr.matchAll(/conflict: (\S+)/g), ([, path]) => path);
    expect([code, named.sort(), treeOf(folder)]).toEqual([1, ['both', 'deleted', 'stashed'], mine]);
    expect((await writ('apply', 'clash', ...named.flatMap((path) => ['--exclude', path]))).code).toBe(0);
    expect(treeOf(folder)).toEqual({ ...mine, fine: '1' });
  });

  test('ignored files are no part of the change, even with --all, unless git tracks them', async () => {
    const { folder, writ } = project({
      '.gitignore': '*.log\ndeps\n',
      'deps/a': '',
      'lib/.gitignore': '!keep.log\n/local\n',
      'forced.log': '',
    });
    sh(folder, 'git add -f forced.log');
    const script =
      'mkdir lib/sub; echo 1 | tee deps/a deps/b forced.log new.log lib/keep.log lib/local lib/sub/local';
    await writ('run', '--from', '.', '--all', '--id', 'ignored', '--', script);
    expect(await namesOf('ignored')).toEqual(['forced.log', 'lib/keep.log', 'lib/sub/local']);
  });

  test('what cannot be diffed says why', async () => {
    const { writ } = project({ a: '' });
    await stack().execute(shell('touch a', { operationId: 'untracked' }));
    expect(await writ('diff', 'untracked')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('--from'),
    });
    expect(await writ('apply', 'nobody')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('not_found'),
    });
    const huge = await writ('run', '--from', '.', '--apply', '--', 'truncate -s 1100M sparse');
    expect(huge).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/changes_unavailable.*\.gitignore/),
    });
  });
});

describe('an environment', () => {
  test('each apply brings what is new, while it runs, is paused, is resumed and is destroyed', async () => {
    const { folder, writ } = project({ a: LINES, b: '0' });
    const id = await environment(writ, 'create', '--from', '.');
    const applied = async () => {
      expect(await writ('apply', id)).toMatchObject({ code: 0 });
      return treeOf(folder);
    };
    // The size and the modification time stay the same.
    await inside(
      id,
      'cp -p a /tmp/a; printf x | dd of=a conv=notrunc; touch -r /tmp/a a; printf 1 > b; touch c',
    );
    expect(await applied()).toEqual({ a: LINES.replace('1', 'x'), b: '1', c: '' });

    sh(folder, 'sed -i s/7/mine/ a');
    await inside(id, 'sed -i s/x/y/ a; printf 0 > b; rm c');
    await stack().execute(change(id, 'pause'));
    const second = { a: LINES.replace('1', 'y').replace('7', 'mine'), b: '0' };
    expect(await applied()).toEqual(second);

    await stack().execute(change(id, 'resume'));
    await inside(id, 'touch d');
    await stack().crash('worker');
    expect((await writ('diff', id, '--name-status')).stdout).toBe('M\ta\nA\td\n');
    await stack().execute(change(id, 'destroy'));
    expect(await applied()).toEqual({ ...second, d: '' });

    sh(folder, 'git checkout -q .');
    expect(await applied()).toEqual({ a: LINES.replace('1', 'y'), b: '0', d: '' });
  });

  test("a fork has its parent's changes, and an environment that ends by itself saves them", async () => {
    const { folder, writ } = project({ a: '0' });
    const id = await environment(writ, 'create', '--from', '.');
    await inside(id, 'printf 1 > a');
    const fork = await environment(writ, 'fork', id, '--idle', '1s');
    await expect.poll(async () => (await stack().client.environment(fork)).state).toBe('destroyed');
    expect([(await writ('apply', fork)).code, treeOf(folder)]).toEqual([0, { a: '1' }]);
    await stack().execute(change(id, 'destroy', {}, { discard: true }));
    expect(await writ('diff', id)).toMatchObject({ code: 2, stderr: expect.stringContaining('discarded') });
  });

  test("an MCP session's changes come back after it has ended", async () => {
    const { folder, writ } = project({ a: '0' });
    const { client } = await mcpSession(stack(), '--from', folder);
    await client.callTool({ name: 'shell', arguments: { command: 'printf 1 > a' } });
    const [{ environmentId }] = await stack().client.listEnvironments();
    await client.close();
    await expect.poll(async () => (await stack().client.environment(environmentId)).state).toBe('destroyed');
    expect([(await writ('apply', environmentId)).code, treeOf(folder)]).toEqual([0, { a: '1' }]);
  });

  test('the SDK and the HTTP API give the same patch, and the SDK applies it', async () => {
    vi.stubEnv('WRIT_HOME', stack().home);
    onTestFinished(() => vi.unstubAllEnvs());
    const { folder } = project({ a: '0\n' });
    const writ = new Writ(stack().client.connection);
    const env = await writ.createEnvironment({ workspace: await workspaceFrom(writ, folder) });
    onTestFinished(() => env.close());
    await env.run('echo 1 > a');
    const patch = Buffer.from((await env.diff()).patch).toString();
    expect(patch).toContain('@@ -1 +1 @@\n-0\n+1\n');
    expect((await stack().http('GET', `/v1/environments/${env.id}/diff`)).status).toBe(409);
    const { operationId } = await stack().execute(change(env.id, 'diff'));
    const { url, token } = stack().status;
    const answer = await fetch(`${url}/v1/operations/${operationId}/diff`, {
      headers: { Authorization: `Bearer ${token}` },
    });
    expect(await answer.text()).toBe(patch);
    expect((await apply(writ, env.id)).files).toEqual([{ path: 'a', change: 'modified' }]);
    expect(treeOf(folder)).toEqual({ a: '1\n' });
  });
});

describe('git', () => {
  const places = {
    'a repository': (top) => top,
    'a linked worktree': (top) => {
      sh(top, `git worktree add -qb side ${top}-side`);
      return `${top}-side`;
    },
    'a submodule': (top) => {
      sh(repositoryWith(`${top}-outer`, { outer: '' }), `git submodule -q add ${top} sub`);
      return `${top}-outer/sub`;
    },
    'a subfolder': (top) => join(top, 'part'),
  };

  test.each(Object.keys(places))(
    'status, log and commit work in %s, and commits come back as a branch',
    async (name) => {
      const top = repositoryWith(fresh(), {
        '.gitignore': '*.log\n/part/out\n',
        a: '0',
        b: '0',
        'part/a': '0',
        'part/b': '0',
        private: 'SIBLING',
      });
      const folder = places[name](top);
      const writ = writIn(folder);
      const id = `git-${count++}`;
      writeFiles(folder, { b: 'mine' });
      const script = `touch x.log; git status -s; git log --format=%s; printf 1 > a; ${COMMIT} -m second a; printf 2 > a; ${COMMIT} -m third a`;
      expect(await writ('run', '--from', '.', '--id', id, '--', script)).toMatchObject({
        code: 0,
        stdout: ' M b\nfirst\n',
        // A slow start prints its progress.
        stderr: expect.stringMatching(/^(writ: Running: .*\n)*$/),
      });
      expect(await writ('apply', id, '--branch', 'agent')).toMatchObject({ code: 0 });
      const look =
        'git fsck --strict; git log --format=%s agent; git diff --name-only --relative HEAD agent; git show agent:./a agent:private; git status -s .';
      expect(sh(folder, look)).toBe('third\nsecond\nfirst\na\n2SIBLING M b\n');
      expect([(await writ('apply', id)).code, treeOf(folder).a, treeOf(folder).b]).toEqual([0, '2', 'mine']);
    },
  );

  test("a hostile .git runs nothing here, and cannot move the user's branches or bring a .git of its own", async () => {
    const { folder, writ } = project({ a: '0' });
    const id = await environment(writ, 'create', '--from', '.');
    const trap = join(stack().folder, 'trap');
    await inside(
      id,
      `printf 1 > a; ${COMMIT} -am one
       for key in core.fsmonitor core.pager core.sshCommand diff.external; do git config $key 'touch ${trap} /workspace/ran'; done`,
    );
    sh(folder, 'git switch -qc taken; git commit -q --allow-empty -m mine; git switch -q main');
    const before = sh(folder, 'git for-each-ref; cat .git/config; ls .git/hooks');
    for (const branch of ['main', 'taken', '-D', 'a..b'])
      expect((await writ('apply', id, `--branch=${branch}`)).code).toBe(2);
    await inside(
      id,
      `tree=$(printf '040000 tree %s\\t.git\\n' $(git rev-parse HEAD^{tree}) | git mktree)
       git update-ref HEAD $(git -c user.name=a -c user.email=a@b commit-tree -p HEAD -m bad $tree); rm -f ran`,
    );
    expect(await writ('apply', id, '--branch', 'new')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('.git'),
    });
    expect((await writ('apply', id)).code).toBe(0);
    expect(sh(folder, 'git for-each-ref; cat .git/config; ls .git/hooks')).toBe(before);
    expect([existsSync(trap), await inside(id, 'ls'), treeOf(folder)]).toEqual([false, 'a\n', { a: '1' }]);
  });
});

describe('secrets', () => {
  const SECRET = 'a-secret-of-more-than-16-bytes';
  beforeAll(() => stack().client.setSecret('key', SECRET));

  test('a known secret leaves in no file, removed line, link, name or commit', async () => {
    const { folder, writ } = project({ had: `${SECRET}\n`, fine: '0' });
    const script = `s=$(cat had); echo gone > had; printf 1 > fine; echo key=$s > text; printf '\\0%s' $s > bin; ln -s $s link; touch name-$s
      git add text; ${COMMIT} -m leak`;
    await writ('run', '--from', '.', '--id', 'leak', '--', script);
    const diff = await writ('diff', 'leak');
    expect([diff.code, diff.stdout.match(/^diff .*/gm)]).toEqual([1, ['diff --git a/fine b/fine']]);
    const { body } = await stack().http('GET', '/v1/operations/leak/changes');
    const runtime = stack().clientWith(await stack().client.createToken('runtime'));
    const reachable = [];
    for (const uri of new Set(
      JSON.stringify([body, await runtime.record('leak').then(({ manifest }) => manifest)]).match(
        /artifact:[^"]+/g,
      ),
    ))
      reachable.push(
        await runtime.download(uri).then(
          ({ content }) => new Response(ReadableStream.from(content)).text(),
          ({ code }) => code,
        ),
      );
    expect(reachable).toContain('artifact_quarantined');
    const [merge, branch] = [await writ('apply', 'leak'), await writ('apply', 'leak', '--branch', 'leak')];
    expect([merge.code, branch.stderr]).toEqual([1, expect.stringContaining('content_withheld')]);
    expect(JSON.stringify([diff, body, reachable, merge, branch])).not.toContain(SECRET);
    expect(treeOf(folder)).toEqual({ had: `${SECRET}\n`, fine: '0' });
  });

  test('a file that only looks as if it has a credential goes to an admin alone', async () => {
    const { folder, writ } = project({ a: '' });
    const url = 'postgres://app:hunter2hunter2@db.test:5432/app';
    await writ('run', '--from', '.', '--id', 'suspect', '--', `echo ${url} > a`);
    const env = { WRIT_URL: stack().status.url, WRIT_TOKEN: await stack().client.createToken('runtime') };
    expect(await stack().cli(['diff', 'suspect'], { env })).toMatchObject({ code: 1, stdout: '' });
    expect((await stack().cli(['apply', 'suspect'], { env })).code).toBe(1);
    expect((await writ('diff', 'suspect')).stdout).toContain(url);
    expect(await writ('apply', 'suspect')).toMatchObject({
      code: 0,
      stderr: expect.stringContaining('warning'),
    });
    expect(readFileSync(join(folder, 'a'), 'utf8')).toBe(`${url}\n`);
  });
});
