import { posix } from 'node:path';
import fc from 'fast-check';
import picomatch from 'picomatch';
import { expect, test } from 'vitest';
import { ValueCounter } from '../../dist/gateway/value-counter.js';
import { compareWithinTime, findWithinTime } from '../../dist/request/expectations/compare.js';
import { globFor } from '../../dist/shared/fields.js';
import { matcherOf } from '../../dist/shared/globs.js';
import { parseYaml } from '../../dist/shared/yaml.js';
import { BACKTRACKS, DASHED_NAME, NEAR_MISS } from '../support/stalling-inputs.js';

const requester = { owner: 'acme' };
const joined = (parts, maxLength, glue = '') =>
  fc.array(parts, { minLength: 1, maxLength }).map((list) => list.join(glue));

test('a glob matches the paths that picomatch matches', () => {
  const parts = String.raw`a b .b * ** /a / ? [ab] [^a] {a,b} {a,*} {1..3} +(a|b) *(a) !(a) \* \€ \a [[:alpha:]] [ { ( +`;
  const globs = joined(fc.constantFrom(...parts.split(' ')), 4).filter((glob) => !glob.startsWith('/'));
  const paths = joined(joined(fc.constantFrom('a', 'b', '.b', '*', '€', '2', '\n', '[', '+'), 3), 3, '/');
  fc.assert(
    fc.property(globs, fc.array(paths, { minLength: 30 }), (glob, some) => {
      const pattern = posix.normalize(glob).replace(/\/$/, '');
      const reference = picomatch([pattern, `${pattern}/**`], { dot: true, flags: 's' });
      expect(some.filter(matcherOf(glob))).toEqual(
        some.filter((path) => path === pattern || reference(path)),
      );
    }),
    { numRuns: 500, seed: 1 },
  );
});

// With backtracking, none of these would end.
test.each([
  [`**/${'*-'.repeat(30)}*.log`, DASHED_NAME],
  [`${'**/a/'.repeat(30)}b`, `${'a/'.repeat(500)}c`],
  [`${'{a,-,a-}'.repeat(150)}b`, DASHED_NAME],
  [`${globFor('€😀')}${'*-'.repeat(30)}b`, `€😀${DASHED_NAME}`],
])('a glob that nearly matches gives its answer: %#', (glob, path) => {
  expect(matcherOf(glob)(path)).toBe(false);
});

test("a JSON text's values are counted, however it is cut into chunks", () => {
  const countOf = (value) =>
    Object.values(typeof value === 'object' ? (value ?? {}) : {}).reduce(
      (sum, item) => sum + countOf(item),
      1,
    );
  fc.assert(
    fc.property(fc.jsonValue(), fc.nat(2), fc.nat(40), (value, indent, cut) => {
      const bytes = Buffer.from(JSON.stringify(value, null, indent));
      const counter = new ValueCounter();
      for (const chunk of [bytes.subarray(0, cut), bytes.subarray(cut)]) counter.add(chunk);
      expect(counter.count).toBe(countOf(value));
    }),
  );
});

test('descendants, filters and find work on 200,000 items', async () => {
  const found = { body: { list: Array.from({ length: 200_000 }, (_, at) => at) } };
  for (const path of ['$..list[*]', '$.body[?count(@[*]) == 200000][0]'])
    expect(await compareWithinTime(requester, { [path]: { gte: 0 } }, found)).toMatchObject({ passed: true });
  const find = { in: '$.body.list[*]', where: { $: 123_456 } };
  expect(await findWithinTime(requester, find, found)).toEqual({ count: 1, items: [123_456] });
});

test("while one owner's comparison backtracks, others finish, and it can be given up", async () => {
  const stop = new AbortController();
  const stuck = compareWithinTime(
    { ...requester, signal: stop.signal },
    { $: { matches: BACKTRACKS } },
    NEAR_MISS,
  );
  const ended = stuck.catch((error) => error.name);
  expect(await compareWithinTime({ owner: 'other' }, { $: { matches: BACKTRACKS } }, 'aaa')).toMatchObject({
    passed: true,
  });
  stop.abort();
  expect(await ended).toBe('AbortError');
});

test('YAML with a repeated key, or with too many values, is refused', () => {
  expect(() => parseYaml('a: 1\nb: { c: 1, c: 2 }')).toThrow('Map keys must be unique at line 2, column 12');
  expect(parseYaml('a: { c: 1 }\nb: { c: 2 }').toJS()).toEqual({ a: { c: 1 }, b: { c: 2 } });
  for (const text of ['a: 1\n'.repeat(250_001), `[${'1,'.repeat(250_001)}1]`])
    expect(() => parseYaml(text)).toThrow('more than 250000 values');
});
