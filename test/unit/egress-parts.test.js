import { expect, test } from 'vitest';
import { endToEndHeaders, outgoingHeaders } from '../../dist/egress/headers.js';
import { strongest } from '../../dist/egress/packages/ecosystem.js';
import { npm } from '../../dist/egress/packages/npm.js';
import { violationOf } from '../../dist/egress/packages/package-rules.js';
import { pypi } from '../../dist/egress/packages/pypi.js';
import { Traffic } from '../../dist/egress/traffic.js';

const mirror = new URL('https://mirror.test/base/');
const messageWith = (...pairs) => ({
  rawHeaders: pairs.flat(),
  headers: Object.fromEntries(pairs.map(([name, value]) => [name.toLowerCase(), value])),
});

test('hop-by-hop headers are not forwarded, nor those that Connection lists', () => {
  const message = messageWith(
    ['Connection', 'close, X-Hop'],
    ['X-Hop', '1'],
    ['Proxy-Authorization', 'Basic x'],
    ['Content-Length', '3'],
    ['Accept', '*/*'],
  );
  expect(endToEndHeaders(message)).toEqual([['Accept', '*/*']]);
});

test("Writ's headers replace the workload's in any spelling, and an undefined one is removed", () => {
  const message = messageWith(['X_Api_Key', 'mine'], ['Range', 'bytes=0-1'], ['X-Two', 'a'], ['x-two', 'b']);
  expect(outgoingHeaders(message, { 'x-api-key': 'real', range: undefined })).toEqual({
    'X-Two': ['a', 'b'],
    'x-api-key': 'real',
  });
});

test('the strongest well-formed digest is used', () => {
  const digests = { sha1: 'a'.repeat(40), sha256: 'B'.repeat(64), sha512: 'not hex' };
  expect(strongest(digests)).toEqual({ algorithm: 'sha256', hex: 'b'.repeat(64) });
  expect(strongest({ md5: 'a'.repeat(32) })).toBeUndefined();
});

test.each([
  [npm, '@scope%2fname', { name: '@scope/name' }],
  [npm, 'name/-/name-1.0.0.tgz', { name: 'name', file: 'name-1.0.0.tgz' }],
  [npm, '../other', undefined],
  [pypi, 'Some_Name/', { name: 'some-name' }],
  [pypi, 'name/a/b', undefined],
])('a URL is read as a package request only below the mirror (%#)', (ecosystem, path, request) => {
  expect(ecosystem.parse(new URL(path, mirror), mirror)).toEqual(request);
});

test("a Python index without a Content-Type is read as HTML, and a file's name gives its version", () => {
  const text = '<a href="some_name-1.2-py3-none-any.whl"></a><a href="Some.Name-2.0rc1.tar.gz"></a>';
  expect(pypi.read('some-name', { text }, mirror).releases).toMatchObject([
    { version: '1.2', runsScripts: false },
    { version: '2.0rc1', runsScripts: true },
  ]);
});

test('a rule for some versions judges the releases, and lets the name through', () => {
  const some = [{ name: 'a', version: '1.*' }];
  const reasons = (rules) =>
    [undefined, { version: '1.0.0' }, { version: '2.0.0' }].map(
      (release) => violationOf(npm, { deny: [], minimumAgeMs: 0, ...rules }, 'a', release)?.reason,
    );
  expect(reasons({ deny: some })).toEqual([undefined, 'package_denied', undefined]);
  expect(reasons({ allow: some })).toEqual([undefined, undefined, 'package_denied']);
  expect(reasons({ minimumAgeMs: 1000 })).toEqual([undefined, 'package_too_new', 'package_too_new']);
});

test("after a browser's lost write, only a retry is sent until that retry is answered", () => {
  const traffic = new Traffic();
  const first = {};
  traffic.beforeWrite(first);
  traffic.markLost(first, 'key');
  expect(() => traffic.beforeWrite({})).toThrow('no clear answer');
  traffic.beforeWrite({}, true);
  traffic.clearLost('another key');
  expect(traffic.lost).toBe(first);
  traffic.clearLost('key');
  expect(() => traffic.beforeWrite({})).not.toThrow();
});
