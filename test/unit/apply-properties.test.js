import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  cpSync,
  lstatSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import fc from 'fast-check';
import { afterAll, expect, test, vi } from 'vitest';
import { mergeText } from '../../dist/cli/apply/merge-text.js';
import { parentsOf } from '../../dist/shared/fields.js';
import { trackFolder, treeOf } from '../support/local-workspace.js';
import { temporaryFolder } from '../support/processes.js';
import { repositoryWith, writeFiles } from '../support/repositories.js';

const top = temporaryFolder('apply');
vi.stubEnv('WRIT_HOME', join(top, 'home'));
afterAll(() => rmSync(top, { recursive: true, force: true }));
// Each run starts a few dozen processes, which takes long on a busy machine.
vi.setConfig({ testTimeout: 600_000 });
const SEED = 16;
let count = 0;

const text = (name) => Array.from({ length: 12 }, (_, line) => `${name} ${line}\n`).join('');
const START = {
  ...Object.fromEntries(
    ['a', 'b', 'd/a', 'd/e/f', 'sp ace', 'é"\\\n'].map((name, index) => [name, text(`file${index}`)]),
  ),
  bin: '\0binary',
  empty: '',
};
const template = repositoryWith(join(top, 'template'), START);
writeFiles(template, { '.git/hooks/pre-commit': 'own' });

const ORDINARY = [
  ...Object.keys(START),
  'd',
  'd/e',
  'new',
  'new/a',
  'link',
  'link/pre-commit',
  'link/victim',
];
const HOSTILE = [
  '.git/hooks/pre-commit',
  '.git/config',
  '.GIT/config',
  'd/.git/config',
  'git~1/hooks/x',
  'HEAD',
  'commondir',
];
const TARGETS = ['a', 'd', '.git/hooks', '.git/config', '../outside', '../outside/victim'];

const edits = (paths) =>
  fc.array(
    fc.record({
      kind: fc.constantFrom(
        'insert',
        'insert',
        'insert',
        'replace',
        'write',
        'binary',
        'delete',
        'rename',
        'chmod',
        'link',
      ),
      path: fc.oneof(fc.constantFrom('a', 'd/a'), fc.constantFrom(...paths)),
      to: fc.constantFrom(...paths),
      target: fc.constantFrom(...TARGETS),
      line: fc.integer({ min: 0, max: 12 }),
    }),
    { maxLength: 4 },
  );

/** Makes edits in a folder, never through a link. Each piece of new content has a marker of its own. */
function makeEdits(folder, list, side) {
  const statOf = (path) => lstatSync(join(folder, path), { throwIfNoEntry: false });
  const isReachable = (path) => parentsOf(path).every((parent) => statOf(parent)?.isDirectory());
  const clear = (path) => {
    for (const parent of parentsOf(path))
      if (statOf(parent)?.isDirectory() === false) rmSync(join(folder, parent));
    rmSync(join(folder, path), { recursive: true, force: true });
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    return join(folder, path);
  };
  for (const { kind, path, to, target, line } of list) {
    const marker = `<${side} ${count++}>`;
    const file = join(folder, path);
    if (kind === 'write') writeFileSync(clear(path), marker);
    else if (kind === 'binary') writeFileSync(clear(path), `\0${marker}`);
    else if (kind === 'link') symlinkSync(target, clear(path));
    else if (!isReachable(path) || !statOf(path)) continue;
    else if (kind === 'delete') rmSync(file, { recursive: true });
    else if (kind === 'rename') {
      if (!`${to}/`.startsWith(`${path}/`) && !path.startsWith(`${to}/`)) renameSync(file, clear(to));
    } else if (!statOf(path).isFile()) continue;
    else if (kind === 'chmod') chmodSync(file, statOf(path).mode ^ 0o111);
    else {
      const lines = readFileSync(file, 'latin1').split(/(?<=\n)/);
      writeFileSync(
        file,
        lines.toSpliced(line, kind === 'replace' ? 1 : 0, `${marker}\n`).join(''),
        'latin1',
      );
    }
  }
}

async function setUp() {
  const place = join(top, String(count++));
  const [user, sandbox] = [join(place, 'user/app'), join(place, 'sandbox/app')];
  for (const folder of [user, sandbox]) cpSync(template, folder, { recursive: true });
  writeFiles(join(place, 'user/outside'), { victim: 'outside' });
  return { place, user, sandbox, tracked: await trackFolder(sandbox) };
}

const markersIn = (tree, side) =>
  Object.values(tree)
    .join()
    .match(new RegExp(`<${side} \\d+>`, 'g')) ?? [];
const isGit = (path) => /(^|\/)(\.git|git~1)(\/|$)/i.test(path);

test("with random changes on both sides, apply loses nothing of the user's and stays out of .git and other folders", async () => {
  const outcomes = { conflict: 0, applied: 0, merged: 0 };
  const rounds = fc.array(fc.tuple(edits(ORDINARY), edits([...ORDINARY, ...HOSTILE])), {
    minLength: 1,
    maxLength: 2,
  });
  const property = fc.asyncProperty(rounds, async (list) => {
    const { place, user, sandbox, tracked } = await setUp();
    const everything = () => treeOf(join(place, 'user'), { withGit: true });
    const protectedPart = (tree) =>
      Object.entries(tree).filter(([path]) => !path.startsWith('app/') || isGit(path));
    let lastSynced = treeOf(user);
    for (const [own, theirs] of list) {
      makeEdits(user, own, 'user');
      makeEdits(sandbox, theirs, 'sandbox');
      const [before, mine, inside] = [everything(), treeOf(user), treeOf(sandbox)];
      const changes = await tracked.changes();
      const { conflicts, files } = await tracked.apply(changes, user);
      const [after, result] = [everything(), treeOf(user)];
      expect(protectedPart(after)).toEqual(protectedPart(before));
      expect(['HEAD', 'commondir'].every((name) => name in result)).toBe(false);
      if (conflicts.length > 0) {
        outcomes.conflict++;
        expect(after).toEqual(before);
        continue;
      }
      outcomes[files.some(({ change }) => change === 'merged') ? 'merged' : 'applied']++;
      expect(markersIn(result, 'user')).toEqual(expect.arrayContaining(markersIn(mine, 'user')));
      const fresh = markersIn(inside, 'sandbox').filter(
        (one) => !markersIn(lastSynced, 'sandbox').includes(one),
      );
      expect(markersIn(result, 'sandbox')).toEqual(expect.arrayContaining(fresh));
      // A file that the sandbox never touched is exactly as the user left it.
      const touched = (path) =>
        inside[path] !== lastSynced[path] || changes.files.some((file) => file.path === path);
      for (const path of Object.keys({ ...mine, ...result }))
        if (!touched(path)) expect(result[path]).toBe(mine[path]);
      lastSynced = inside;
      expect((await tracked.apply(changes, user)).conflicts).toEqual([]);
      expect(markersIn(treeOf(user), 'user')).toEqual(expect.arrayContaining(markersIn(mine, 'user')));
    }
    rmSync(place, { recursive: true });
  });
  await fc.assert(property, { seed: SEED, numRuns: Number(process.env.WRIT_PROPERTY_RUNS ?? 80) });
  for (const seen of Object.values(outcomes)) expect(seen).toBeGreaterThan(2);
});

test("with changes in the sandbox alone, both apply and `git apply` of the patch give the sandbox's files", async () => {
  const property = fc.asyncProperty(edits(ORDINARY), edits(ORDINARY), async (first, second) => {
    const { place, user, sandbox, tracked } = await setUp();
    let changes;
    for (const list of [first, second]) {
      makeEdits(sandbox, list, 'sandbox');
      changes = await tracked.changes();
      expect((await tracked.apply(changes, user)).conflicts).toEqual([]);
      expect(treeOf(user)).toEqual(treeOf(sandbox));
    }
    // `git apply` cannot turn a folder into a file or a link, or the reverse, even with a patch of git's own.
    const paths = changes.files.map(({ path }) => path);
    if (paths.length > 0 && !paths.some((path) => parentsOf(path).some((parent) => paths.includes(parent)))) {
      const patched = join(place, 'patched');
      cpSync(template, patched, { recursive: true });
      execFileSync('git', ['apply', '--whitespace=nowarn'], {
        cwd: patched,
        input: await tracked.patch(changes),
      });
      expect(treeOf(patched)).toEqual(treeOf(sandbox));
    }
    rmSync(place, { recursive: true });
  });
  await fc.assert(property, { seed: SEED, numRuns: Number(process.env.WRIT_PROPERTY_RUNS ?? 30) });
});

test('a text merge gives what `git merge-file` gives, and conflicts when it does', () => {
  const base = Array.from({ length: 10 }, (_, line) => `line ${line}\n`);
  const version = fc
    .array(
      fc.constantFrom('keep', 'keep', 'keep', 'keep', 'keep', 'keep', 'keep', 'keep', 'drop', 'x', 'add'),
      { minLength: 10, maxLength: 10 },
    )
    .map((steps) =>
      steps
        .map(
          (step, at) => ({ keep: base[at], drop: '', x: `x ${at}\n`, add: `${base[at]}new ${at}\n` })[step],
        )
        .join(''),
    );
  const folder = join(top, 'merge-file');
  const property = fc.property(version, version, (ours, theirs) => {
    writeFiles(folder, { ours, base: base.join(''), theirs });
    let expected;
    try {
      expected = String(execFileSync('git', ['merge-file', '-p', 'ours', 'base', 'theirs'], { cwd: folder }));
    } catch (error) {
      expect(error.status).toBeLessThan(128);
    }
    expect(mergeText(...[base.join(''), ours, theirs].map((one) => Buffer.from(one)))?.toString()).toBe(
      expected,
    );
  });
  fc.assert(property, { seed: SEED, numRuns: 200 });
});
