import { expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { onEveryProvider } from '../support/setups.js';
import { files } from '../support/stack.js';

onEveryProvider((stack) => {
  const create = useEnvironments(stack);
  async function environmentWith(given = {}) {
    const env = await create({ workspace: { files: given } });
    const act = (payload, more) => env.execute(files(payload, more));
    return { ...env, act, resultOf: async (payload) => (await act(payload)).result };
  }
  const failed = (code) => ({ status: 'failed', effect: 'none', error: { code } });

  test('a read of lines gives those lines, a page at a time', async () => {
    const env = await environmentWith({ short: 'one\r\ntwo\nthree', empty: '' });
    const read = (path, startLine, endLine) => env.resultOf({ op: 'read', path, startLine, endLine });
    expect(await read('short', undefined, 2)).toMatchObject({
      text: 'one\r\ntwo\n',
      totalLines: 3,
      truncated: false,
    });
    expect(await read('short', 3)).toMatchObject({ text: 'three', bytes: 14 });
    expect([await read('short', 9), await read('empty', 1), await read('gone', 1)]).toMatchObject([
      { text: '', totalLines: 3 },
      { text: '', totalLines: 0 },
      { exists: false },
    ]);

    await env.sh(
      `seq 9000 | sed 's/$/ä"/' > long; { head -c 99999 /dev/zero | tr '\\0' x; echo; echo next; } > wide`,
    );
    const pages = [];
    for (let line = 1; line; line = pages.at(-1).nextLine) pages.push(await read('long', line));
    expect([pages.length, pages.map(({ text }) => text).join('')]).toEqual([
      3,
      Array.from({ length: 9000 }, (_, at) => `${at + 1}ä"\n`).join(''),
    ]);
    expect(await read('wide', 1)).toMatchObject({ truncated: true, isLineCut: true, nextLine: 2 });
  });

  test('the list of a large folder is paged, and the pages have every entry once', async () => {
    const env = await environmentWith();
    await env.sh('mkdir big && cd big && seq -w 1500 | xargs touch');
    const pages = [];
    for (let offset = 0; offset !== undefined; offset = pages.at(-1).nextOffset)
      pages.push(await env.resultOf({ op: 'list', path: 'big', offset }));
    expect(pages.flatMap(({ entries }) => entries.map(({ name }) => Number(name)))).toEqual(
      Array.from({ length: 1500 }, (_, at) => at + 1),
    );
    expect(pages.map(({ truncated, total }) => [truncated, total])).toEqual([
      [true, 1500],
      [true, 1500],
      [false, 1500],
    ]);
    expect(await env.resultOf({ op: 'list', path: 'big', offset: 7, limit: 1 })).toMatchObject({
      entries: [{ name: '0008' }],
      nextOffset: 8,
    });
  });

  test('a search finds lines and files, and skips what git would ignore', async () => {
    const env = await environmentWith({
      '.gitignore': 'dist/\n*.log\n',
      'src/.gitignore': '!kept.log\n/local.ts\n',
      'src/a.ts': 'let x;\nconst Pear12 = $(touch ran);\r\n',
      'src/odd:1:name\n.ts': 'pear',
      'src/kept.log': 'pear',
      'src/local.ts': 'pear',
      'src/other.log': 'pear',
      'dist/a.js': 'pear',
      'node_modules/b/index.js': 'pear',
      '.git/config': 'pear',
      '-v': '--pear',
      binary: { base64: btoa('\0pear\n') },
    });
    const search = (query) => env.resultOf({ op: 'search', ...query });
    const pathsOf = async (query) => (await search(query)).matches.map(({ path }) => path);
    expect(await pathsOf({ pattern: 'pear' })).toEqual(['-v', 'src/kept.log', 'src/odd:1:name\n.ts']);
    const found = [{ path: 'src/a.ts', line: 2, text: 'const Pear12 = $(touch ran);' }];
    for (const query of [
      { pattern: '\\b(pear|fig)\\d+\\s', ignoreCase: true },
      { pattern: '$(touch ran)', literal: true, path: 'src/a.ts' },
    ])
      expect((await search(query)).matches).toEqual(found);
    expect(await pathsOf({ glob: '*.ts' })).toEqual(['src/a.ts', 'src/odd:1:name\n.ts']);
    expect(await pathsOf({ pattern: 'pear', path: 'src', glob: '*.log' })).toEqual(['src/kept.log']);
    expect(await pathsOf({ pattern: 'pear', path: 'dist' })).toEqual(['dist/a.js']);
    expect(await pathsOf({ pattern: 'pear', path: 'node_modules' })).toEqual(['node_modules/b/index.js']);
    expect(await pathsOf({ pattern: '--pear' })).toEqual(['-v']);
    expect(await search({ pattern: 'pear', offset: 1, limit: 1 })).toMatchObject({
      matches: [{ path: 'src/kept.log' }],
      total: 3,
      nextOffset: 2,
    });
    expect(await search({ pattern: 'quince' })).toMatchObject({ matches: [], truncated: false });
    expect(await search({ pattern: 'pear', path: 'gone' })).toEqual({ exists: false });
    expect(await env.act({ op: 'search', pattern: 'a(' })).toMatchObject(failed('file_error'));
  });

  test('edits of one file that are sent at once all count, and one that is unclear changes nothing', async () => {
    const env = await environmentWith({ tool: { text: 'a b c d\nx x\n', mode: '0755' } });
    const edit = (oldText, newText, more) => env.act({ op: 'edit', path: 'tool', oldText, newText, ...more });
    await Promise.all([...'abcd'].map((letter) => edit(letter, letter.toUpperCase())));
    expect(await edit('x', 'y')).toMatchObject(failed('patch_rejected'));
    expect(await edit('x', 'y', { path: 'gone' })).toMatchObject(failed('file_error'));
    expect((await edit('x', 'y', { replaceAll: true })).result).toMatchObject({
      replacements: 2,
      mode: '0755',
    });
    await env.act({ op: 'patch', path: 'tool', content: '@@\n y y\n+z\n' });
    expect(await env.sh('cat tool; ls')).toBe('A B C D\ny y\nz\ntool\n');
  });

  test('many files are written in one operation, or none if a path is in the way', async () => {
    const env = await environmentWith({ tool: { text: 'old', mode: '0755' }, 'folder/f': '' });
    const uri = await stack().client.upload(Buffer.alloc(513, 'u'));
    const given = {
      tool: 'new',
      "a b/it's\n/x": { base64: 'AP8=', mode: '0600' },
      empty: '',
      uploaded: { uri },
    };
    for (const obstacle of ['folder', 'folder/f/below'])
      expect(await env.act({ op: 'writeMany', files: { ...given, [obstacle]: '' } })).toMatchObject(
        failed('file_error'),
      );
    expect(await env.sh('ls; cat tool')).toBe('folder\ntool\nold');
    expect(await env.act({ op: 'writeMany', files: given })).toMatchObject({
      status: 'completed',
      effect: 'applied',
    });
    expect(
      await env.sh(`stat -c '%a %s' tool a*/*/x empty uploaded; cat tool; find /tmp -name '.writ-*'`),
    ).toBe('755 3\n600 2\n644 0\n644 513\nnew');
  });
});
