// Node loads some of its own modules on first use, and one that is stopped while it loads stays broken for the life of
// the process. So a task that `offload` may stop on the main thread must find all that it needs loaded.

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, run } from '../support/processes.js';

const values = { operationId: 'op', input: { ref: 'é' }, result: { id: 1 } };
const probe = { actionType: 'http', actionPayload: { url: 'http://a.test/{{$.id}}', headers: {} } };
const expectations = { '$.ref': '{{input.ref}}', '$.list': { contains: 'a' }, '$..n': { gte: 1 } };
const found = { ref: 'é', list: ['a'], n: 2, items: [{ ref: 'é' }] };
const globs = ['src/**/*.{js,ts}', 'é*/[[:alpha:]]?', '!(a)/b'];
const side = (content) => ({ path: 'é', mode: '100644', content });
const schema = {
  properties: { to: { type: 'string', format: 'uri' }, of: { type: 'array', uniqueItems: true } },
};

/** For each module, the calls to try: the task's name, then its arguments. `{ bytes }` stands for a Buffer. */
const calls = {
  'request/fill-within-time.js': [
    ['fillAction', probe, values],
    ['fillCheck', { probe, expect: expectations }, values],
    ['fillExpectations', expectations, values],
    ['resolvePlaceholders', ['{{steps.a.id}}', '{{$.id}}'], { a: values.result }, 'a'],
  ],
  'request/expectations/compare.js': [
    ['compare', { ...expectations, '$.ref': 'é', '$.gone': { exists: false } }, found],
    ['findAndCount', { in: "$.items[?match(@.ref, 'é')]", where: { '$.ref': 'é' } }, found],
  ],
  'request/capabilities.js': [['checkedInput', { to: 'http://a.test', of: [{}, []] }, schema]],
  'request/tools/arguments.js': [
    [
      'assertArgumentsFit',
      { of: [{}, []] },
      { ...schema, $defs: { a: { pattern: 'é' } }, $ref: '#/$defs/a' },
      'a',
    ],
    [
      'assertArgumentsFit',
      {},
      { ...schema, $schema: 'http://json-schema.org/draft-07/schema#', $id: 'http://é.test' },
      'b',
    ],
  ],
  'gateway/changes/file-patch.js': [
    ['filePatch', { before: side({ bytes: 'a\n' }), after: side({ bytes: 'b\n' }) }],
    ['filePatch', { after: side({ bytes: '\0' }), binary: true }],
  ],
  'operation/artifacts/discover.js': [['select', ['src/a.js', '\xff'], globs, ['b']]],
  'channels/code/imports.js': [['withImportsAsCalls', "import a from 'a'; import('b'); /\\p{L}/u"]],
  'channels/common/remote/large-body.js': [['exactJsonOf', '{"a":1e400}', 'application/json']],
  'channels/sql/mysql/scan-statements.js': [
    ['findReads', ["SELECT 'é' INTO OUTFILE 'a'", 'SET @a = 1']],
    ['findNames', 'UPDATE `é` SET a = 1 WHERE b = 2'],
  ],
  'channels/files/search.js': [['selectFiles', '/w/a.js\0\0/w/.gitignore\0*.log\0', '/w', '*.js']],
  'channels/files/rewrite.js': [
    ['applyDiff', 'a', 'a\n', '@@ -1 +1 @@\n-a\n+b\n'],
    ['applyEdit', 'a', 'a\n', { oldText: 'a', newText: 'b' }],
  ],
  'environments/changes/ignore-rules.js': [['matchIgnored', [{ folder: 'a/', text: '*.log' }], ['a/b.log']]],
  'environments/read-only.js': [['mountsAmong', globs, ['src/a.js', 'éa/bc', 'c/b'], []]],
};
const NEVER_STOPPED = [
  'request/parse-within-time.js',
  'config/openapi/operations.js',
  'request/sql/mysql.js',
  'request/sql/postgres.js',
];

const PROGRAM = `
const [dist, file, text] = process.argv.slice(1);
const { tasks } = await import(dist + 'shared/threads/tasks.js');
await import(dist + file);
const calls = JSON.parse(text, (_, value) => (value?.bytes ? Buffer.from(value.bytes) : value));
const before = process.moduleLoadList.length;
for (const [name, ...args] of calls) tasks.get(dist + file + '#' + name)(...args);
const loaded = process.moduleLoadList.slice(before);
const names = [...tasks.keys()].filter((id) => id.startsWith(dist + file)).map((id) => id.split('#')[1]);
console.log(JSON.stringify({ loaded, names }));`;

test.each(Object.keys(calls))('the tasks of %s load no part of Node while they run', async (file) => {
  const dist = new URL('../../dist/', import.meta.url).href;
  const argv = ['--input-type=module', '-e', PROGRAM, dist, file, JSON.stringify(calls[file])];
  const { code, stdout, stderr } = await run([process.execPath, ...argv]);
  expect(code, stderr).toBe(0);
  const { loaded, names } = JSON.parse(stdout);
  expect(loaded).toEqual([]);
  expect(new Set(names)).toEqual(new Set(calls[file].map(([name]) => name)));
});

test('every module that offloads a task is tried above', () => {
  const source = join(ROOT, 'src');
  const offloading = readdirSync(source, { recursive: true })
    .filter((file) => file.endsWith('.ts') && readFileSync(join(source, file), 'utf8').includes('= offload('))
    .map((file) => file.replace(/ts$/, 'js'));
  expect(offloading.sort()).toEqual([...Object.keys(calls), ...NEVER_STOPPED].sort());
});
