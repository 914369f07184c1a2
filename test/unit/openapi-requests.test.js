import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { httpPayloadOf } from '../../dist/request/openapi/build-request.js';
import { bodyOf, toolOf } from '../support/openapi.js';

const target = { name: 'desk', origin: 'https://desk.test' };
const FORM = 'application/x-www-form-urlencoded';

/** A function that builds the requests of one operation. */
async function builderOf(operation, more) {
  const { http } = await toolOf(operation, more);
  return (input) => httpPayloadOf(http, input, target);
}
const withColor = (parameter) =>
  builderOf(
    { parameters: [{ name: 'color', ...parameter }] },
    { path: parameter.in === 'path' ? '/x/{color}' : '/x' },
  );
const refusalOf = (message) =>
  expect.objectContaining({ code: 'invalid_request', message: expect.stringContaining(message) });

describe('a parameter', () => {
  // The style examples of the OpenAPI specification.
  const values = ['blue', ['blue', 'black'], { R: 100, G: 200 }];
  test.each([
    ['path', undefined, undefined, '/blue', '/blue,black', '/R,100,G,200'],
    ['path', 'simple', true, '/blue', '/blue,black', '/R=100,G=200'],
    ['path', 'label', false, '/.blue', '/.blue,black', '/.R,100,G,200'],
    ['path', 'label', true, '/.blue', '/.blue.black', '/.R=100.G=200'],
    ['path', 'matrix', false, '/;color=blue', '/;color=blue,black', '/;color=R,100,G,200'],
    ['path', 'matrix', true, '/;color=blue', '/;color=blue;color=black', '/;R=100;G=200'],
    ['query', undefined, undefined, '?color=blue', '?color=blue&color=black', '?R=100&G=200'],
    ['query', 'form', false, '?color=blue', '?color=blue,black', '?color=R,100,G,200'],
    ['query', 'spaceDelimited', undefined, '?color=blue', '?color=blue%20black', '?color=R%20100%20G%20200'],
    ['query', 'pipeDelimited', false, '?color=blue', '?color=blue%7Cblack', '?color=R%7C100%7CG%7C200'],
    [
      'query',
      'deepObject',
      true,
      '?color=blue',
      '?color%5B0%5D=blue&color%5B1%5D=black',
      '?color%5BR%5D=100&color%5BG%5D=200',
    ],
  ])('in the %s is written in style %s, explode %s', async (location, style, explode, ...expected) => {
    const build = await withColor({ in: location, style, explode });
    expect(values.map((color) => build({ color }).url)).toEqual(
      expected.map((end) => `https://desk.test/x${end}`),
    );
  });

  test.each([
    ['header', false, 'color', 'blue', 'blue,black', 'R,100,G,200'],
    ['header', true, 'color', 'blue', 'blue,black', 'R=100,G=200'],
    ['cookie', false, 'cookie', 'color=blue', 'color=blue,black', 'color=R,100,G,200'],
    ['cookie', true, 'cookie', 'color=blue', 'color=blue; color=black', 'R=100; G=200'],
  ])('in a %s is written with explode %s', async (location, explode, header, ...expected) => {
    const build = await withColor({ in: location, explode });
    expect(values.map((color) => build({ color }).headers[header])).toEqual(expected);
  });

  test.each([
    [{ content: { 'application/json': {} } }, { a: [1] }, '?color=%7B%22a%22%3A%5B1%5D%7D'],
    [{ content: { 'text/plain': {} } }, 'a b', '?color=a%20b'],
    [{ allowReserved: true }, 'a/b:c&d=e#f+%2F', '?color=a/b:c%26d%3De%23f%2B%252F'],
    [{ explode: false }, ['a,b', 'c'], '?color=a%2Cb,c'],
    [{}, false, '?color=false'],
    [{}, 0, '?color=0'],
    [{}, '', '?color='],
    [{}, null, ''],
    [{}, [], ''],
    [{ schema: { default: 'red' } }, undefined, ''],
  ])('of the query with %j sends %j as "%s"', async (parameter, color, query) => {
    const build = await withColor({ in: 'query', ...parameter });
    expect(build({ color }).url).toBe(`https://desk.test/x${query}`);
  });

  test('whose name is taken gets its location as a prefix', async () => {
    const parameters = [
      ['id', 'header'],
      ['id', 'query'],
      ['id', 'path'],
      ['query_id', 'query'],
      ['body', 'query'],
    ];
    const build = await builderOf(
      { parameters: parameters.map(([name, location]) => ({ name, in: location })), ...bodyOf({}) },
      { path: '/x/{id}?op=a#copy' },
    );
    expect(build({ id: 1, query_query_id: 2, query_id: 3, query_body: 4, header_id: 5, body: 6 })).toEqual({
      method: 'POST',
      target: 'desk',
      url: 'https://desk.test/x/1?op=a&id=2&query_id=3&body=4',
      headers: { id: '5', 'content-type': 'application/json' },
      json: 6,
    });
  });

  test.each(
    ['', '.', '..', '/', '../a', 'a/../b', 'a\\..\\b', '%2e%2e/a', '..;', [], ['..'], null].map((value) => [
      value,
    ]),
  )('of the path cannot be %j', async (color) => {
    const build = await withColor({ in: 'path' });
    expect(() => build({ color })).toThrow(refusalOf('color: is part of the path'));
  });

  test('stays one value, whatever its text', async () => {
    const build = await builderOf(
      {
        parameters: [
          { name: 'q', in: 'query' },
          { name: 'c', in: 'cookie' },
        ],
      },
      { path: '/a/{id}/b' },
    );
    const unit = fc.oneof(
      fc.constantFrom(...'/\\?#&=%;+ \r\n{}$', '{id}', '$&'),
      fc.string({ unit: 'grapheme', maxLength: 1 }),
    );
    const anyText = fc
      .string({ unit })
      .map((text) => `x${text}`)
      .filter((text) => !text.includes('..'));
    fc.assert(
      fc.property(anyText, (text) => {
        const { url, headers } = build({ id: text, q: text, c: text });
        const { origin, pathname, searchParams } = new URL(url);
        expect([origin, pathname.split('/').map(decodeURIComponent), [...searchParams]]).toEqual([
          target.origin,
          ['', 'a', text, 'b'],
          [['q', text]],
        ]);
        expect(headers.cookie.split(/[;=]/).map(decodeURIComponent)).toEqual(['c', text]);
      }),
      { seed: 1 },
    );
  });

  test.each(['_method', 'token', 'limit'])('that is an object cannot set %s through a key', async (key) => {
    const build = await builderOf(
      { parameters: ['filter', 'limit'].map((name) => ({ name, in: 'query' })) },
      { components: { securitySchemes: { key: { type: 'apiKey', in: 'query', name: 'token' } } } },
    );
    expect(() => build({ filter: { [key]: 'x' } })).toThrow(refusalOf(`filter: cannot set "${key}"`));
  });

  test.each([
    [{ in: 'header' }, 'a\r\nX-Admin: 1', 'must be one line'],
    [{ in: 'header' }, { a: { b: 1 } }, 'is nested'],
    [{ in: 'query', style: 'deepObject' }, { 'a][b': 1 }, 'has a nested key'],
    [{ in: 'query' }, '\ud800', 'surrogate'],
    [{ in: 'query' }, 'a'.repeat(70_000), 'longer than 64 KiB'],
  ])('%j refuses what it cannot carry', async (parameter, color, cause) => {
    const build = await withColor(parameter);
    expect(() => build({ color })).toThrow(refusalOf(cause));
  });
});

describe('a body', () => {
  const bytes = { type: 'string', format: 'binary' };
  test.each([
    ['application/merge-patch+json', {}, { a: null }, { json: { a: null } }],
    ['application/json', {}, null, { json: null }],
    [
      '*/*',
      { type: 'object' },
      { a: 1 },
      { json: { a: 1 }, headers: { 'content-type': 'application/json' } },
    ],
    ['text/markdown', { type: 'string' }, '# {{input.a}}', { body: '# {{input.a}}' }],
    ['application/xml', { type: 'string' }, '<a/>', { body: '<a/>' }],
    ['image/png', bytes, { base64: 'aGk=' }, { body: { base64: 'aGk=' } }],
  ])('of type %s is sent as that', async (type, schema, body, expected) => {
    const build = await builderOf(bodyOf(schema, type));
    const bare = { method: 'POST', target: 'desk', url: 'https://desk.test/x' };
    expect(build({ body })).toEqual({ ...bare, headers: { 'content-type': type }, ...expected });
    expect(build({})).toEqual({ ...bare, headers: {} });
  });

  test('of bytes cannot name an artifact', async () => {
    const build = await builderOf(bodyOf(bytes, 'image/png'));
    expect(() => build({ body: { uri: 'artifact://a/b' } })).toThrow(
      refusalOf('must be text, or { base64 }'),
    );
  });

  test("that is a form follows each property's encoding, and nests in brackets without one", async () => {
    const encoding = {
      expand: { style: 'deepObject', explode: true },
      csv: { explode: false },
      spread: { style: 'form' },
      data: { contentType: 'application/json' },
    };
    const build = await builderOf(bodyOf({ type: 'object' }, FORM, encoding));
    const body = {
      a: { b: ['c'] },
      items: [{ price: 'p', quantity: 2 }],
      tags: ['x', 'y'],
      unset: null,
      expand: ['e'],
      csv: [1, 2],
      spread: { s: true },
      data: { d: 1 },
    };
    expect(build({ body }).form).toEqual({
      'a[b][0]': 'c',
      'items[0][price]': 'p',
      'items[0][quantity]': '2',
      tags: ['x', 'y'],
      unset: '',
      'expand[0]': 'e',
      csv: '1,2',
      s: 'true',
      data: '{"d":1}',
    });
    expect(() => build({ body: { _method: 'DELETE' } })).toThrow(refusalOf('cannot set "_method"'));
    expect(() => build({ body: 'a=1' })).toThrow(refusalOf('must be an object'));
  });
});

test('Accept lists every type of a success when none is JSON', async () => {
  const build = await builderOf({
    responses: { 200: { content: { 'text/csv': {} } }, '2XX': { content: { 'image/png': {} } } },
  });
  expect(build({}).headers).toEqual({ accept: 'text/csv, image/png' });
});

test('a plan of a later version is refused', () => {
  expect(() => httpPayloadOf({ version: 2 }, {}, target)).toThrow(refusalOf('Upgrade Writ'));
});
