import { expect, test } from 'vitest';
import { parseDocument } from '../../dist/shared/document.js';

const parse = (text) => parseDocument(Buffer.from(text), 'invalid_request', 'a.json');
const request = { url: 'http://a.test/*x*/', count: 1 };
const fields = '"url": "http://a.test/*x*/",\n"count": 1';

test.each([
  ['before it', `// note\n{${fields}}`],
  ['with a colon and quotes', `// note: "this"\r\n{${fields}}`],
  ['before a key', `{\n  // note\n${fields}}`],
  ['after a number', `{${fields} // note\n}`],
  ['after it', `{${fields}}\n// note`],
  ['over several lines', `/*\n * note\n */\n{${fields}}`],
  ['after a last comma', `{${fields},\n// "more": 2\n}`],
  ['that begins with #', `# note\n{${fields}}`],
])('JSON with a comment %s is read as without it', (_, text) => {
  expect(parse(text)).toEqual(request);
});

test.each([
  ['a: 1\n// note\nb: 2', 2],
  ['a: 1\n// b: 2', 2],
  ['a: x\n  // note\nb: 2', 2],
  ['// note\n{a: 1}', 1],
  ['/* note */\na: 1', 1],
])('a slash comment in YAML is named as the cause: %j', (text, line) => {
  expect(() => parse(text)).toThrow(`line ${line} has a comment`);
});

test.each([
  ['{url: http://a.test/b, glob: /*}', { url: 'http://a.test/b', glob: '/*' }],
  ['source: |\n  // note\n  run()\n', { source: '// note\nrun()\n' }],
  ['//a.test/:key: 1\n/*.js: 2', { '//a.test/:key': 1, '/*.js': 2 }],
])('slashes that are data stay: %j', (text, data) => {
  expect(parse(text)).toEqual(data);
});

test.each([
  ['```json\n{"a": 1}\n```', 'Markdown fence'],
  ['a: 1\nb:\u00a02\nc: 3', 'line 2 has a no-break space'],
])('what was pasted along with %j is named as the cause', (text, cause) => {
  expect(() => parse(text)).toThrow(cause);
});

test('escaped quotes and backslashes do not turn a string into a comment', () => {
  const data = { a: '\\', b: '" // c', d: '\\" /* e */', f: '' };
  expect(parse(`// note\n${JSON.stringify(data)}`)).toEqual(data);
});
