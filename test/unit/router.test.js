import { Hono } from 'hono';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { jsonBody } from '../../dist/gateway/body.js';
import { openApiDocument } from '../../dist/gateway/openapi.js';
import { limit } from '../../dist/gateway/parameters.js';
import { problem } from '../../dist/gateway/problems.js';
import { Router } from '../../dist/gateway/router.js';
import { WritError } from '../../dist/shared/errors.js';
import { limits } from '../../dist/shared/limits.js';

const router = new Router().add(
  {
    operationId: 'setNote',
    method: 'put',
    path: '/v1/notes/{name}',
    summary: 'Store a note',
    middleware: [
      ({ req }, next) => (req.header('Refuse') ? Promise.reject(new WritError('forbidden', 'No.')) : next()),
    ],
    params: { name: z.string().max(3).describe("The note's name") },
    query: { limit },
    body: jsonBody('Note', z.strictObject({ text: z.string() })),
    responses: { 200: 'Object' },
  },
  async (context, { params, query, readBody }) =>
    context.json({ ...params, ...query, ...(await readBody()) }),
);
const app = new Hono().route('/', router.app).onError((error) => problem(error.failure));

async function put(path, body = '{"text":"hi"}', headers = {}) {
  const response = await app.request(`/v1/notes/${path}`, {
    method: 'PUT',
    headers,
    body: Buffer.from(body),
  });
  return response.json();
}

test.each([
  {},
  { 'Content-Type': 'application/json' },
  { 'Content-Type': 'application/x-www-form-urlencoded' },
])('a body is read as JSON under the headers %j', async (headers) => {
  expect(await put('a', undefined, headers)).toEqual({ name: 'a', limit: 50, text: 'hi' });
});

test('a query parameter that is given twice has its first value', async () => {
  expect(await put('a?limit=2&limit=x')).toMatchObject({ limit: 2 });
});

test('the caller is checked first, then the path, the query and the body', async () => {
  expect(await put('long?limit=0', '{}', { Refuse: 'yes' })).toMatchObject({ code: 'forbidden' });
  expect((await put('long?limit=0', '{}')).detail).toMatch(/^The note's name is invalid/);
  expect((await put('a?limit=0', '{}')).detail).toMatch(/^The query is invalid.*\n {2}limit: /);
  expect((await put('a', '{}')).detail).toMatch(/^The body is invalid.*\n {2}text: is required/);
});

test('a body is limited in bytes and in values', async () => {
  expect(await put('a', ' '.repeat(limits.requestBytes + 1))).toMatchObject({ code: 'request_too_large' });
  expect((await put('a', `[${'0,'.repeat(limits.requestValues)}0]`)).detail).toMatch(/holds more than/);
});

test('in the OpenAPI document, every schema that is named exists, and no two routes share an operationId', () => {
  const { paths, components } = openApiDocument();
  const named = Array.from(
    JSON.stringify(paths).matchAll(/#\/components\/schemas\/(\w+)/g),
    ([, name]) => name,
  );
  expect(Object.keys(components.schemas)).toEqual(expect.arrayContaining(named));
  const ids = Object.values(paths).flatMap((path) =>
    Object.values(path).map(({ operationId }) => operationId),
  );
  expect(new Set(ids).size).toBe(ids.length);
});

test('the pattern of a parameter in the OpenAPI document takes what the route takes', () => {
  const { parameters } = openApiDocument().paths['/v1/operations/{id}/cancel'].post;
  const pattern = new RegExp(parameters.find(({ name }) => name === 'id').schema.pattern, 'u');
  expect(['order-1', '..'].map((id) => pattern.test(id))).toEqual([true, false]);
});
