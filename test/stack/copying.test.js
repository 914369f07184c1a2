import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { localDir, Manifest } from '@openai/agents/sandbox';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { WritSandboxClient } from '../../dist/client/adapters/openai-agents/index.js';
import { Writ } from '../../dist/client/index.js';
import { mcpSession } from '../support/mcp.js';
import { repositoryWith, sh, writeFiles } from '../support/repositories.js';
import { useStack } from '../support/setups.js';
import { change, shell } from '../support/stack.js';

const stack = useStack();
let count = 0;

/** A repository, with `writ` run from inside it. */
function project(contents) {
  const folder = repositoryWith(join(stack().folder, `project-${count++}`), contents);
  return {
    folder,
    writ: (...args) => stack().cli(args, { cwd: folder }),
    read: (...names) =>
      names.map((name) => (existsSync(join(folder, name)) ? readFileSync(join(folder, name), 'utf8') : null)),
    gitState: () => sh(folder, 'find .git -type f -exec sha256sum {} + | sort'),
  };
}

async function inside(id, command) {
  const { error, result } = await stack().execute(shell(command, { environment: { id } }));
  expect(error).toBeUndefined();
  return result.stdout.text;
}

async function environment(writ, ...args) {
  const id = JSON.parse((await writ('env', ...args)).stdout).result.environmentId;
  onTestFinished(() => stack().execute(change(id, 'destroy', {}, { discard: true })));
  return id;
}

describe('going in', () => {
  const look = 'grep -rl TOKEN .; ls -A | xargs; git log --format=%s; git remote get-url origin';
  const seen = '.git .gitignore a\nfirst\nhttps://git.test/app.git\n';
  function withCredentials() {
    const made = project({ '.gitignore': '.env', '.env': 'TOKEN', a: '' });
    sh(
      made.folder,
      'git remote add origin https://ada:TOKEN@git.test/app.git; git config http.extraheader TOKEN',
    );
    return made;
  }

  test('--from brings a git that works, and no credential', async () => {
    expect(await withCredentials().writ('run', '--from', '.', '--', look)).toMatchObject({
      code: 0,
      stdout: seen,
    });
  });

  test('so does env cp, which copies an ignored file only by name or with --all', async () => {
    const { writ } = withCredentials();
    const id = await environment(writ, 'create');
    await writ('env', 'cp', '.', `${id}:.`);
    expect(await inside(id, look)).toBe(seen);
    await writ('env', 'cp', '.env', `${id}:named`);
    await writ('env', 'cp', '--all', '.', `${id}:all`);
    expect(await inside(id, 'grep -rl TOKEN . | sort')).toBe('./all/.env\n./named\n');
  });

  test('a file that git keeps encrypted goes in encrypted, and so is never committed in clear', async () => {
    const { folder, writ } = project({ '.gitattributes': '*.key filter=git-crypt' });
    sh(
      folder,
      `for way in clean smudge; do git config filter.git-crypt.$way 'tr a-z n-za-m'; done
       printf secret | tee a.key new.key; git add a.key; git commit -qm key`,
    );
    const { stdout } = await writ('run', '--from', '.', '--', 'git status -s; cat *.key');
    expect(stdout).toBe('frperg');
  });

  test('ignored files stay out of a folder of which only some are ignored', async () => {
    const { folder, writ } = project({ '.gitignore': 'config/*\n!config/app.yml' });
    writeFiles(folder, { 'config/app.yml': '', 'config/prod.env': '' });
    expect((await writ('run', '--from', 'config', '--', 'ls')).stdout).toBe('app.yml\n');
  });

  test('a local folder of the OpenAI Agents SDK brings no credential either', async () => {
    const { folder } = withCredentials();
    const before = process.cwd();
    process.chdir(folder);
    onTestFinished(() => process.chdir(before));
    const { url, token } = stack().status;
    const manifest = new Manifest({ entries: { app: localDir({ src: '.' }) } });
    const session = await new WritSandboxClient(new Writ({ url, token })).create(manifest);
    onTestFinished(() => session.close());
    expect(await inside(session.environment.id, `cd app; ${look}`)).toBe(seen);
  });
});

describe('coming out', () => {
  const PLANT =
    'mkdir -p .git/hooks sub/.git; echo evil | tee .git/hooks/pre-commit sub/.git/config >> .git/description';

  test("env cp brings the sandbox's edits, again and again, and loses nothing of the user's", async () => {
    const names = ['theirs', 'committed', 'edited', 'deleted', 'both', 'gone', 'new'];
    const { folder, writ, read, gitState } = project(
      Object.fromEntries(names.slice(0, -1).map((name) => [name, '0'])),
    );
    sh(folder, 'ln -s theirs link');
    const id = await environment(writ, 'create', '--from', '.');
    const copyOut = (...flags) => writ('env', 'cp', ...flags, `${id}:.`, '.');

    sh(folder, 'printf mine | tee committed edited; git commit -qm mine committed; rm deleted');
    const before = gitState();
    for (const round of ['1', '2']) {
      await inside(id, `${PLANT}; printf ${round} > theirs`);
      expect(await copyOut()).toMatchObject({
        code: 0,
        stderr: expect.stringContaining('kept as you have it: edited'),
      });
      expect(read(...names)).toEqual([round, 'mine', 'mine', null, '0', '0', null]);
    }

    sh(folder, 'printf mine | tee both new; rm gone');
    await inside(id, 'printf 3 | tee theirs both gone new');
    const { code, stderr } = await copyOut();
    expect([code, stderr.match(/(?<=not written: )\w+/g).sort()]).toEqual([1, ['both', 'gone', 'new']]);
    expect(read(...names)).toEqual(['3', 'mine', 'mine', null, 'mine', null, 'mine']);
    expect((await writ('env', 'cp', `${id}:edited`, 'edited')).code).toBe(1);

    expect((await copyOut('--force')).code).toBe(0);
    expect(read(...names)).toEqual(['3', '0', '0', '0', '3', '3', '3']);
    expect((await writ('env', 'cp', '--force', `${id}:.git`, '.git')).code).toBe(2);
    expect([gitState(), existsSync(join(folder, 'sub'))]).toEqual([before, false]);
  });

  test('what env cp has put in comes back without --force, but not over another file', async () => {
    const { writ, read } = project({ 'src/a': '0', b: '0', c: '0' });
    const id = await environment(writ, 'create');
    await writ('env', 'cp', 'src', `${id}:src`);
    await writ('env', 'cp', 'b', `${id}:.`);
    expect(
      await writ(
        'run',
        '--env',
        id,
        '--collect',
        '**',
        '--out',
        '.',
        '--',
        'printf 1 | tee src/a b; printf 2 > c',
      ),
    ).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('not written: c '),
    });
    expect((await writ('env', 'cp', `${id}:c`, 'src/a')).code).toBe(1);
    expect(read('src/a', 'b', 'c')).toEqual(['1', '1', '0']);
  });

  test("a template's and a fork's old copies do not revert later work", async () => {
    const { folder, writ, read } = project({ a: '0', b: '0' });
    await writ('template', 'build', '--name', 'app', '--from', '.', '--setup', 'true');
    const fork = await environment(writ, 'fork', await environment(writ, 'create', '--template', 'app'));
    sh(folder, 'printf mine > a; git commit -qam mine');
    await inside(fork, 'printf 1 > b');
    expect([(await writ('env', 'cp', `${fork}:.`, '.')).code, read('a', 'b')]).toEqual([0, ['mine', '1']]);
  });

  test('an older version replaces no newer one', async () => {
    const { folder, writ, read } = project({ f: '0', stashed: '0' });
    writeFiles(folder, { stashed: 'uncommitted' });
    const id = await environment(writ, 'create', '--from', '.');
    const format = () =>
      writ('run', '--id', 'format', '--env', id, '--collect', 'f', '--out', '.', '--', 'printf 1 > f');
    await format();
    writeFiles(folder, { f: 'mine' });
    await writ('env', 'cp', 'f', `${id}:f`);
    expect([(await format()).code, read('f')]).toEqual([1, ['mine']]);

    await inside(id, 'git checkout -q stashed; printf old > result');
    const { stderr } = await writ('env', 'cp', `${id}:.`, '.');
    expect(stderr).toMatch(/not written: stashed .*uncommitted/);
    await writ('run', '--collect', 'result', '--out', '.', '--', 'printf new > result');
    await writ('env', 'cp', `${id}:.`, '.');
    expect(read('stashed', 'result')).toEqual(['uncommitted', 'new']);
  });

  test("copying a repository in again keeps the sandbox's commits", async () => {
    const { folder, writ } = project({ a: '0' });
    const id = await environment(writ, 'create', '--from', '.');
    await inside(id, 'git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m theirs');
    writeFiles(folder, { a: '1' });
    expect((await writ('env', 'cp', '.', `${id}:.`)).stderr).toContain('keeps its own .git');
    expect(await inside(id, 'git log -1 --format=%s; cat a')).toBe('theirs\n1');
    await writ('env', 'cp', '--force', '.', `${id}:.`);
    expect(await inside(id, 'git log -1 --format=%s')).toBe('first\n');
  });

  test.each([
    ['the command', 'kept as you have it: a'],
    ['the API', 'not written: a'],
  ])(
    'a snapshot that is older than the last copy does not revert that copy, resumed by %s',
    async (by, message) => {
      const { writ, read } = project({ a: '0' });
      const { result } = JSON.parse((await writ('env', 'create', '--from', '.')).stdout);
      const id = result.environmentId;
      const { snapshot } = JSON.parse((await writ('env', 'snapshot', id)).stdout).result;
      const out = ['--collect', 'a', '--out', '.', '--'];
      await writ('run', '--env', id, ...out, 'printf 1 > a');
      const { sandboxId } = (
        await stack().client.record(
          (
            await stack().execute(shell('true', { environment: { id } }))
          ).operationId,
        )
      ).placement;
      rmSync(join(stack().home, 'sandboxes/bubblewrap/live', sandboxId, 'manifest.json'));
      await writ('env', 'destroy', id);
      onTestFinished(() => stack().execute(change(id, 'destroy', {}, { discard: true })));
      await (by === 'the API' ? stack().execute(change(id, 'resume')) : writ('env', 'resume', id));
      for (const [source, said] of [
        [['--snapshot', snapshot], 'kept as you have it: a'],
        [['--env', id], message],
      ])
        expect([(await writ('run', ...source, ...out, 'true')).stderr, read('a')]).toEqual([
          expect.stringContaining(said),
          ['1'],
        ]);
    },
  );

  test("an MCP session's edits come back", async () => {
    const { folder, writ, read } = project({ a: '0' });
    const { call } = await mcpSession(stack(), '--from', folder);
    const { operationId } = await call('shell', { command: 'printf 1 > a' });
    const { environmentId } = (await stack().client.record(operationId)).placement;
    expect([(await writ('env', 'cp', `${environmentId}:.`, '.')).code, read('a')]).toEqual([0, ['1']]);
  });

  test('--out writes over what went in, and never into .git or over a file that had a token', async () => {
    const modules = '[submodule "a"]\nurl = https://TOKEN@git.test/a\n';
    const { writ, read, gitState } = project({ a: '0', '.gitmodules': modules });
    const before = gitState();
    const flags = ['--from', '.', '--collect', '**', '--out', '.'];
    expect((await writ('run', ...flags, '--', `${PLANT}; printf 1 > a`)).code).toBe(0);
    expect([read('a', '.gitmodules'), gitState()]).toEqual([['1', modules], before]);
  });

  test('--out replaces its own files, but not one that the user has edited', async () => {
    const { folder, writ, read } = project({ a: '' });
    const build = (text, ...flags) =>
      writ('run', '--collect', '*', '--out', 'build', ...flags, '--', `printf ${text} | tee x y`);
    await build('1');
    rmSync(join(folder, 'build/y'));
    expect([(await build('2')).code, read('build/x', 'build/y')]).toEqual([0, ['2', '2']]);
    writeFiles(folder, { 'build/x': 'mine' });
    const { code, stderr } = await build('3');
    expect([code, read('build/x', 'build/y')]).toEqual([1, ['mine', '3']]);
    const [, uri] = /not written: x .* (artifact:\S+)/.exec(stderr);
    expect(String(await stack().bytesOf(uri))).toBe('3');
    expect([(await build('4', '--force')).code, read('build/x')]).toEqual([0, ['4']]);
  });

  test("a receipt's folder has no .git, and still verifies", async () => {
    const { folder, writ } = project({ a: '' });
    const { operationId } = await stack().execute(shell(PLANT, { artifacts: ['**'] }));
    await stack().released(operationId);
    await writ('receipt', 'get', operationId, '--out', 'proof');
    expect([(await writ('receipt', 'verify', 'proof')).code, sh(folder, 'find proof -name .git')]).toEqual([
      0,
      '',
    ]);
  });
});

describe('a file that does not pass its scan', () => {
  const source = 'connect("postgres://app:pw123456@localhost/app")\n';
  const secret = 'kept-by-writ-0123456789abcdefghijklmnop';
  beforeAll(() => stack().client.setSecret('kept', secret));

  test.each([[['--out', 'out']], [[]]])(
    'that only looks like a credential goes to the owner with a warning, and fails the run of a runtime: %j',
    async (out) => {
      const { folder, writ, read } = project({ 'db.js': source });
      const args = ['run', '--from', '.', '--collect', 'db.js', ...out, '--', 'true'];
      const env = { WRIT_TOKEN: await stack().client.createToken('runtime') };
      expect(await stack().cli(args, { cwd: folder, env })).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(/db\.js.*withheld/),
      });
      expect(read('out/db.js')).toEqual([null]);
      const { code, stderr } = await writ(...args);
      expect([code, stderr.match(/warning: db\.js may hold a credential/g)?.length]).toEqual([0, 1]);
      expect(read('out/db.js')).toEqual([out.length > 0 ? source : null]);
    },
  );

  test("that holds one of Writ's secrets is withheld from the owner's copy too, which fails", async () => {
    const { folder, writ } = project({ leak: secret, fine: '', 'db.js': source });
    const id = await environment(writ, 'create', '--from', '.');
    const refusal = { code: 1, stderr: expect.stringMatching(/leak.*withheld for known_secret/) };
    expect(await writ('run', '--env', id, '--collect', 'leak', '--', 'true')).toMatchObject(refusal);
    expect(await writ('env', 'cp', '--force', `${id}:.`, 'out')).toMatchObject(refusal);
    expect(readdirSync(join(folder, 'out'))).toEqual(['db.js', 'fine']);
  });

  test("is not given to a model, though its session has the owner's token", async () => {
    const { call, client } = await mcpSession(stack(), '--from', project({ leak: secret }).folder);
    const { artifacts } = await call('shell', { command: 'true', collect: ['leak'] });
    const answer = await client.callTool({ name: 'artifact', arguments: { uri: artifacts[0].uri } });
    expect(answer).toMatchObject({
      isError: true,
      content: [{ text: expect.stringContaining('artifact_quarantined') }],
    });
  });
});
