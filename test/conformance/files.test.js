import { createHash } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { packFiles } from '../../dist/sandboxes/transfer.js';
import { isRoot, mustRun, run } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { files, shell, workspace } from '../support/stack.js';

const sha256 = (data) => createHash('sha256').update(data).digest('hex');
const pathsOf = ({ artifacts }) => artifacts.map(({ path }) => path);

onEveryProvider((stack) => {
  const contentOf = async ({ artifacts }, wanted) =>
    (await stack().bytesOf(artifacts.find(({ path }) => path === wanted).uri)).toString();

  test('a 0750 script, saved and brought into a new sandbox, runs and is still 0750', async () => {
    const made = await stack().execute(
      shell('printf "#!$(which sh)\\necho ran" > s.sh; chmod 750 s.sh', { artifacts: ['s.sh'] }),
    );
    await stack().released(made.operationId);
    const { result } = await stack().execute(
      shell('bin/s.sh; stat -c %a bin/s.sh', workspace({ 'bin/s.sh': { uri: made.artifacts[0].uri } })),
    );
    expect(result.stdout.text).toBe('ran\n750\n');
  });

  test('tracked changes list what a command added, edited and removed, but not what is ignored', async () => {
    const given = { '.gitignore': 'out', edited: '0', 'gone/a': '', same: '' };
    const { operationId } = await stack().execute(
      shell(
        'echo 1 > edited; rm -r gone; ln edited "hard\n link"; ln -s same soft; touch same out; chmod 0 edited',
        {
          environment: { workspace: { files: given, trackChanges: true } },
        },
      ),
    );
    const { body } = await stack().http('GET', `/v1/operations/${operationId}/changes`);
    expect(body.files.map(({ path, before, after }) => [path, before?.bytes, after?.bytes])).toEqual([
      ['edited', 1, 2],
      ['gone/a', 0, undefined],
      ['hard\n link', undefined, 2],
      ['soft', undefined, 4],
    ]);
  });

  test('awkward names survive the way in and the way out', async () => {
    const names = [
      'a b.txt',
      '-rf',
      'new\nline',
      'back\\slash',
      "it's",
      'é/日本語.txt',
      '.hidden',
      'r[1].csv',
      `${'d'.repeat(120)}/${'f'.repeat(200)}`,
    ];
    const given = Object.fromEntries(names.map((name) => [name, name]));
    const observation = await stack().execute(shell('true', { ...workspace(given), artifacts: ['**'] }));
    expect(pathsOf(observation).sort()).toEqual(names.sort());
    for (const { path, sha256: hash } of observation.artifacts) expect(hash).toBe(sha256(path));
  });

  test('names that are not UTF-8, second names and locked files are all saved', async () => {
    const command = String.raw`printf 1 > $'a\xff'; printf 2 > $'a\xfe'; printf 3 > one; ln one two; mkdir d; printf 4 > d/f; chmod 0 d/f d`;
    const observation = await stack().execute(shell(command, { artifacts: ['**'] }));
    const hashes = Object.fromEntries(observation.artifacts.map(({ path, sha256: hash }) => [path, hash]));
    expect(hashes).toEqual({
      'a%FF': sha256('1'),
      'a%FE': sha256('2'),
      one: sha256('3'),
      two: sha256('3'),
      'd/f': sha256('4'),
    });
  });

  test('globs take folders, exact names and exceptions', async () => {
    const given = {
      'out/a': '',
      'out/deep/b': '',
      'out/skip.tmp': '',
      'r[1].csv': '',
      'x.log': '',
      'sub/y.log': '',
      other: '',
    };
    const artifacts = ['./out/', '!/workspace/**/*.tmp', 'r[1].csv', '/workspace/*.log'];
    const observation = await stack().execute(shell('true', { ...workspace(given), artifacts }));
    expect(pathsOf(observation)).toEqual(['out/a', 'out/deep/b', 'r[1].csv', 'x.log']);
    expect(observation.skippedArtifacts).toBeUndefined();
  });

  test('a repository that another user owns works inside, and stays untouched', async () => {
    const repository = join(stack().folder, 'theirs');
    mkdirSync(repository);
    writeFileSync(join(repository, 'a.txt'), 'a');
    await mustRun(
      [
        'sh',
        '-c',
        'git init -q && git add . && git -c user.name=t -c user.email=t@t.invalid commit -qm first',
      ],
      { cwd: repository },
    );
    if (isRoot) await mustRun(['chown', '-R', '4321:4321', repository]);
    const state = () => mustRun(['find', repository, '-printf', '%p %s %T@\n']);
    const before = await state();
    const result = await stack().cli([
      'run',
      '--from',
      repository,
      '--',
      'git log -1 --format=%s && git status --short && rm -rf .git a.txt',
    ]);
    expect(result).toMatchObject({ code: 0, stdout: 'first\n' });
    expect(await state()).toBe(before);
  });

  test('links and special files are never followed, and are named as skipped', async () => {
    const canary = join(stack().folder, 'canary');
    writeFileSync(canary, 'host secret');
    const command = `ln -s ${canary} link; ln -s /etc dir; ln -s /etc way; ln link link2; mkfifo pipe; echo ok > plain`;
    const observation = await stack().execute(
      shell(command, { artifacts: ['link*', 'dir/**', 'way/hosts', 'pipe', 'plain'] }),
    );
    expect(pathsOf(observation)).toEqual(['plain']);
    expect(observation.skippedArtifacts).toEqual([
      { path: 'way/hosts', reason: 'not_found' },
      { path: 'dir', reason: 'symlink' },
      { path: 'link', reason: 'symlink' },
      { path: 'link2', reason: 'symlink' },
      { path: 'pipe', reason: 'not_a_file' },
    ]);
  });

  test('an artifact that was never written is named', async () => {
    expect(await stack().execute(shell('true', { artifacts: ['report.csv'] }))).toMatchObject({
      status: 'completed',
      summary: expect.stringContaining('1 artifact not saved'),
      skippedArtifacts: [{ path: 'report.csv', reason: 'not_found' }],
    });
  });

  test('sparse files cannot make the store take more than the disk allowed', async () => {
    const command = 'for n in a b c d; do truncate -s 7M $n; done; echo small > z';
    const observation = await stack().execute(
      shell(command, { artifacts: ['*'], resourceBudget: { diskMb: 8 } }),
    );
    expect(pathsOf(observation)).toEqual(['a', 'b', 'z']);
    expect(observation.skippedArtifacts).toEqual(['c', 'd'].map((path) => ({ path, reason: 'too_large' })));
  });

  test('a tree deeper than a path can be long neither stalls the operation nor outlives it', async () => {
    const command =
      'echo top > top; n=$(printf %0200d 0); for i in $(seq 30); do mkdir $n && cd -P $n; done; echo deep > deep';
    const observation = await stack().execute(shell(command, { artifacts: ['**'] }));
    expect(pathsOf(observation)).toEqual(['top']);
    expect(observation.skippedArtifacts).toMatchObject([{ reason: 'unreadable' }]);
    await stack().released(observation.operationId);
  });

  test('artifacts are saved after a failure and after a cancel', async () => {
    const failed = await stack().execute(shell('echo why > log; exit 2', { artifacts: ['log'] }));
    expect(await contentOf(failed, 'log')).toBe('why\n');
    const id = await stack().begin('echo half > log; echo go; sleep 120', { artifacts: ['log'] });
    await stack().client.cancel(id);
    expect(await contentOf(await stack().client.wait(id), 'log')).toBe('half\n');
  });

  test('past the limit on artifacts, the operation fails and nothing is lost', async () => {
    const observation = await stack().execute(
      shell('mkdir out; for n in $(seq 10001); do : > out/$n; done', { artifacts: ['out'] }),
    );
    expect(observation).toMatchObject({
      status: 'failed',
      error: { code: 'artifact_limit' },
      artifacts: [{ path: 'artifacts.tar' }],
    });
    const { stdout } = await run(['tar', '-t'], {
      input: await stack().bytesOf(observation.artifacts[0].uri),
    });
    expect(stdout.trim().split('\n')).toHaveLength(10_001);
  });

  test('an archive may be gzipped, files go over it, and one that is no archive is named', async () => {
    const tar = Buffer.concat(await packFiles({ a: bytes('old'), b: bytes('kept') }).toArray());
    const seeded = async (content, given) =>
      stack().execute(
        shell('cat a b', {
          environment: { workspace: { archive: await stack().client.upload(once(content)), files: given } },
        }),
      );
    expect((await seeded(gzipSync(tar), { a: 'new ' })).result.stdout.text).toBe('new kept');
    expect(await seeded(Buffer.alloc(5000, 'not a tar '))).toMatchObject({
      status: 'failed',
      effect: 'none',
      error: { code: 'provision_failed' },
    });
  });

  test('an archive larger than the disk is refused', async () => {
    const tar = Buffer.concat(await packFiles({ big: bytes(Buffer.alloc(40e6)) }).toArray());
    const environment = { workspace: { archive: await stack().client.upload(once(gzipSync(tar))) } };
    const observation = await stack().execute(shell('true', { environment, resourceBudget: { diskMb: 8 } }));
    expect(observation).toMatchObject({ status: 'failed', effect: 'none', error: { code: 'disk_full' } });
  });

  const given = workspace({
    'a.txt': { text: 'one\ntwo\n', mode: '0640' },
    'dir/b\nc': 'x',
    'dir/sub/d': '',
  });

  test('files: read, stat and list change nothing', async () => {
    const read = await stack().execute(files({ op: 'read', path: 'a.txt' }, given));
    const described = { exists: true, type: 'file', bytes: 8, mode: '0640', sha256: sha256('one\ntwo\n') };
    expect(read).toMatchObject({
      status: 'completed',
      effect: 'none',
      result: { ...described, text: 'one\ntwo\n', truncated: false },
    });
    expect((await stack().bytesOf(read.result.uri)).toString()).toBe('one\ntwo\n');
    expect((await stack().execute(files({ op: 'stat', path: '/workspace/a.txt' }, given))).result).toEqual(
      described,
    );
    expect((await stack().execute(files({ op: 'read', path: 'gone' }))).result).toEqual({ exists: false });
    expect((await stack().execute(files({ op: 'list', path: 'dir' }, given))).result.entries).toMatchObject([
      { name: 'b\nc', type: 'file', bytes: 1 },
      { name: 'sub', type: 'directory' },
    ]);
  });

  test('files: write, patch and remove', async () => {
    const act = (payload) => stack().execute(files(payload, { ...given, artifacts: ['**'] }));
    const written = await act({ op: 'write', path: 'new/deep/x', content: { base64: 'AP8=', mode: '0700' } });
    expect(written).toMatchObject({
      effect: 'applied',
      result: { bytes: 2, mode: '0700', sha256: sha256(Buffer.of(0, 255)) },
    });
    const patched = await act({
      op: 'patch',
      path: 'a.txt',
      content: '--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n',
    });
    expect(await contentOf(patched, 'a.txt')).toBe('one\n2\n');
    expect(patched.result.mode).toBe('0640');
    expect(pathsOf(await act({ op: 'remove', path: 'dir' }))).toEqual(['a.txt']);
  });

  test.each([
    [{ op: 'read', path: 'dir' }, 'file_error'],
    [{ op: 'write', path: '/bin/new', content: 'x' }, 'file_error'],
    [{ op: 'write', path: 'a.txt/x', content: 'x' }, 'file_error'],
    [{ op: 'patch', path: 'a.txt', content: '@@ -1 +1 @@\n-three\n+3\n' }, 'patch_rejected'],
    [{ op: 'patch', path: 'a.txt', content: 'just words' }, 'patch_rejected'],
  ])('files: %j fails with %s and no effect', async (payload, code) => {
    expect(await stack().execute(files(payload, given))).toMatchObject({
      status: 'failed',
      effect: 'none',
      error: { code },
    });
  });
});

const bytes = (data) => ({ bytes: Buffer.byteLength(data), open: async () => once(Buffer.from(data)) });

async function* once(data) {
  yield data;
}
