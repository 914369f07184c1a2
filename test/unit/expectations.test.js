import { expect, test } from 'vitest';
import { compare } from '../../dist/request/expectations/expectations.js';
import { fillAction, fillExpectations } from '../../dist/request/placeholders.js';

const result = {
  n: 1,
  price: '0.10',
  big: '9007199254740993',
  word: 'paid',
  none: null,
  list: [1, 'b'],
  rows: [{ ok: true }, { ok: false }],
};

test.each([
  [{ '$.n': 1, '$.word': 'paid' }, true],
  [{ '$.n': 1, '$.word': 'due' }, false],
  [{ '$.price': 0.1 }, true],
  [{ '$.price': '0.1' }, false],
  [{ '$.big': 9007199254740992 }, false],
  [{ '$.big': { gte: '9007199254740993', lte: '9007199254740993' } }, true],
  [{ '$.word': { gte: 0 } }, false],
  [{ '$.none': { lte: 0 } }, false],
  [{ '$.none': null }, true],
  [{ '$.gone': null }, false],
  [{ '$.gone': { exists: false } }, true],
  [{ '$.none': { exists: false } }, false],
  [{ '$.word': { contains: 'ai', matches: '^p.*d$' } }, true],
  [{ '$.list': { contains: 'b' } }, true],
  [{ '$.list': { equals: [1, 'b'] } }, true],
  [{ '$.rows[*].ok': true }, false],
])('%j is %s', (expectations, passed) => {
  expect(compare(expectations, result).passed).toBe(passed);
});

test('a cut text proves only what it shows', () => {
  const cut = { stdout: { text: 'head … tail', truncated: true } };
  expect(compare({ '$.stdout.text': { contains: 'tail' } }, cut).passed).toBe(true);
  for (const condition of [{ contains: 'middle' }, { equals: 'head … tail' }]) {
    expect(() => compare({ '$.stdout.text': condition }, cut)).toThrow(/too long to be compared/);
  }
});

test('placeholders are filled once, and one that matches nothing is an error', () => {
  const values = { operationId: 'op', result: { n: 2, said: '{{operationId}} $&' } };
  const filled = (...words) =>
    fillAction(
      { actionType: 'shell', actionPayload: { argv: ['echo', ...words] } },
      values,
    ).actionPayload.argv.slice(1);
  expect(filled('{{$.said}}', '{{$.n}}', '{{other}}')).toEqual(['{{operationId}} $&', '2', '{{other}}']);
  expect(fillExpectations({ $: '{{$.n}}', '$.a': '#{{$.n}}' }, values)).toEqual({ $: 2, '$.a': '#2' });
  expect(() => filled('{{$.gone}}')).toThrow(/matches 0 values/);
});

test('an inserted value is neither a condition nor a pattern', () => {
  const passes = (expected, said, found) =>
    compare(fillExpectations({ $: expected }, { result: { said } }), found).passed;
  expect(passes('{{$.said}}', { text: 'x' }, 1)).toBe(false);
  expect(passes({ matches: '^{{$.said}}$' }, '.*', 'other')).toBe(false);
  expect(passes({ matches: '^{{$.said}}$' }, '.* (é)', '.* (é)')).toBe(true);
});

test('a cut list proves only what it holds', () => {
  const cut = { exists: true, entries: [{ name: 'a', type: 'file' }], truncated: true };
  expect(compare({ '$.exists': true, "$.entries[?@.name=='a']": { exists: true } }, cut).passed).toBe(true);
  for (const expectations of [{ "$.entries[?@.name=='z']": { exists: false } }, { '$..type': 'file' }]) {
    expect(() => compare(expectations, cut)).toThrow(/too long to be compared/);
  }
});
