import { truncateSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { describe, expect, test } from 'vitest';
import { readOpenApiTools } from '../../dist/config/openapi/read-tools.js';
import { bodyOf, documentOf, readFiles, readPaths, toolOf } from '../support/openapi.js';

const ref = (name) => ({ $ref: `#/components/schemas/${name}` });
const text = { type: 'string' };
const namesOf = ({ tools }) => tools.map(({ name }) => name);
const argumentsOf = ({ inputSchema }) => Object.keys(inputSchema.properties);

/** The converted schema of a body, and whether a value fits it. */
async function converted(schema, schemas) {
  const { inputSchema } = await toolOf(bodyOf(schema), { components: { schemas } });
  const validate = new Ajv2020({ strictTypes: false, strictTuples: false }).compile(inputSchema);
  return { inputSchema, body: inputSchema.properties.body, fits: (body) => validate({ body }) };
}

describe('a document', () => {
  test('in YAML gives a tool with its parameters, its body and a plan', async () => {
    const { tools, skipped } = await readFiles({
      'desk.yaml': `\ufeffopenapi: 3.1.0
servers: [{ url: "https://desk.test/v2/" }]
x-id: &id { in: path, required: true, schema: { type: integer } }
paths:
  /tickets/{id}:
    parameters:
      - { <<: *id, name: id }
      - { name: since, in: query, schema: { type: integer } }
    patch:
      operationId: editTicket
      summary: Edit a ticket
      description: Changes its title.
      parameters:
        - { name: since, in: query, description: A day., schema: { type: string, default: 2024-01-31 } }
      requestBody:
        required: true
        content: { application/json: { schema: { type: object, example: { title: Hello } } } }
      responses:
        200: { content: { text/csv: {}, application/json: {} } }
        404: { content: { text/html: {} } }
`.replaceAll('\n', '\r\n'),
    });
    expect(skipped).toEqual([]);
    expect(tools).toEqual([
      {
        name: 'editTicket',
        title: 'Edit a ticket',
        description: 'Edit a ticket\n\nChanges its title.\n\nPATCH /tickets/{id}',
        inputSchema: {
          type: 'object',
          properties: {
            id: { type: 'integer' },
            since: { type: 'string', description: 'A day.', default: '2024-01-31' },
            body: { type: 'object' },
          },
          required: ['id', 'body'],
          additionalProperties: false,
        },
        http: {
          version: 1,
          method: 'PATCH',
          path: '/v2/tickets/{id}',
          parameters: [
            { name: 'id', in: 'path' },
            { name: 'since', in: 'query' },
          ],
          body: { kind: 'json', contentType: 'application/json' },
          accept: 'application/json',
        },
      },
    ]);
  });

  test.each([
    ['swagger: "2.0"\npaths: {}', 'it is Swagger 2.0; convert it to OpenAPI 3'],
    ['openapi: 4.0.0', 'is not 3.0 or 3.1'],
    ['openapi: 3.0.0\npaths: {}', 'it has no `paths`'],
    ['```yaml\nopenapi: 3.0.0\n```', 'it begins with a Markdown fence'],
    ['<html></html>', 'it has no `openapi` field'],
    ['openapi: 3.0.0\npaths:\n  /a: [\n b: }', /not valid YAML or JSON at line 4/],
    ['openapi: 3.0.0\nopenapi: 3.1.0', /line 2.*duplicated/],
    [Buffer.from('openapi: é', 'latin1'), 'it is not UTF-8 text'],
  ])('that is %j is refused with the cause', async (content, cause) => {
    const reading = readFiles({ 'desk.yaml': content });
    await expect(reading).rejects.toMatchObject({ code: 'invalid_config' });
    await expect(reading).rejects.toThrow(cause);
  });

  test('that is missing, a folder or too large is refused', async () => {
    const [path] = (await readPaths({ '/a': { get: {} } })).files;
    await expect(readOpenApiTools(`${path}.gone`)).rejects.toThrow('there is no such file');
    await expect(readOpenApiTools(dirname(path))).rejects.toThrow('it is not a file');
    truncateSync(path, 65 << 20);
    await expect(readOpenApiTools(path)).rejects.toThrow('at most 64 MiB');
  });

  test('can be split over files, whose references are relative to each file', async () => {
    const { tools, files } = await readFiles({
      'api/desk.json': documentOf({ '/a': { $ref: 'paths/a%20b.yaml' } }),
      'api/paths/a b.yaml': 'post: { requestBody: { $ref: "../../common.json#/bodies/a~1b" } }',
      'common.json': { bodies: { 'a/b': bodyOf({ $ref: '#/Note' }).requestBody }, Note: text },
    });
    expect(tools[0].inputSchema.properties).toEqual({ body: text });
    expect(files.map((file) => basename(file))).toEqual(['desk.json', 'a b.yaml', 'common.json']);
  });

  test('names each operation that cannot be expressed, and keeps the others', async () => {
    const flawed = {
      upload: [bodyOf({ type: 'object' }, 'multipart/form-data'), 'its body is multipart/form-data'],
      xml: [bodyOf({ properties: { a: text } }, 'application/xml'), 'its body is application/xml'],
      dangling: [bodyOf(ref('Gone')), '#/components/schemas/Gone points to nothing'],
      inherited: [bodyOf({ $ref: '#/constructor' }), 'points to nothing'],
      remote: [bodyOf({ $ref: 'https://desk.test/a.json' }), 'Writ follows only local files'],
      noFile: [bodyOf({ $ref: 'gone.yaml' }), 'there is no such file'],
      circle: [bodyOf(ref('Self')), 'leads back to itself'],
      unnamed: [{ parameters: [null] }, 'has no name'],
      swagger: [{ parameters: [{ name: 'a', in: 'formData' }] }, 'a is not in the path'],
      style: [{ parameters: [{ name: 'a', in: 'header', style: 'form' }] }, 'a has a style'],
      huge: [bodyOf({ enum: Array.from({ length: 90_000 }, (_, n) => `v${n}`) }), 'larger than 512 KiB'],
    };
    const paths = Object.entries(flawed).map(([id, [operation]]) => [
      `/${id}`,
      { post: { operationId: id, ...operation } },
    ]);
    const read = await readPaths(
      {
        '/gone': { $ref: '#/nowhere' },
        ...Object.fromEntries(paths),
        '/../up': { get: { operationId: 'up' } },
        '/ok': { get: { responses: { 200: { $ref: '#/nowhere' } } }, trace: {} },
      },
      { components: { schemas: { Self: ref('Self') }, securitySchemes: { key: { $ref: '#/nowhere' } } } },
    );
    expect(namesOf(read)).toEqual(['get_ok']);
    expect(read.skipped).toEqual(
      [
        ['/gone', 'points to nothing'],
        ...Object.entries(flawed).map(([name, [, reason]]) => [name, reason]),
        ['up', 'is not a path'],
        ['trace_ok', 'does not send TRACE'],
      ].map(([name, reason]) => ({ name, reason: expect.stringContaining(reason) })),
    );
  });

  test('gives unique names that do not depend on its order', async () => {
    const paths = {
      '/tickets/{id}': { get: {}, put: { operationId: 'save' } },
      '/a-b': { get: {}, put: { operationId: 'save' } },
      '/a/b': { get: {} },
    };
    const pathsByName = ({ tools }) => Object.fromEntries(tools.map(({ name, http }) => [name, http.path]));
    const forwards = pathsByName(await readPaths(paths));
    expect(Object.keys(forwards)).toHaveLength(5);
    expect(forwards.get_tickets_by_id).toBe('/tickets/{id}');
    expect(pathsByName(await readPaths(Object.fromEntries(Object.entries(paths).reverse())))).toEqual(
      forwards,
    );
  });
});

describe('the base path', () => {
  const target = { origin: 'https://desk.test', headers: {} };

  test.each([
    [[], '/x'],
    [[{ url: '/' }], '/x'],
    [[{ url: '/api/v1/' }], '/api/v1/x'],
    [[{ url: 'v1' }], '/v1/x'],
    [[{ url: 'other.test/v1' }], '/v1/x'],
    [[{ url: '{scheme}://{host}:8443/{base}', variables: { base: { default: 'v3' } } }], '/v3/x'],
    [[{ url: 'https://other.test/staging' }, { url: 'https://desk.test/live' }], '/live/x'],
  ])('of the servers %j is in %s', async (servers, path) => {
    expect((await toolOf({}, { servers, target })).http.path).toBe(path);
  });

  test("is the operation's own, unless that is on another host than the target", async () => {
    const servers = [{ url: 'https://desk.test/v1' }];
    expect((await toolOf({ servers: [{ url: '/v2' }] }, { servers, target })).http.path).toBe('/v2/x');
    await expect(toolOf({ servers: [{ url: 'https://uploads.test' }] }, { servers, target })).rejects.toThrow(
      'it is served by https://uploads.test',
    );
  });
});

describe('the arguments', () => {
  test('leave out credentials and the headers that Writ owns', async () => {
    const headers = [
      'Authorization',
      'Host',
      'Cookie',
      'Content-Length',
      'X-HTTP-Method-Override',
      'X_Key',
      'x-team',
      'Request-Id',
      'If-Match',
    ];
    const parameters = [
      ...headers.map((name) => ({ name, in: 'header', required: true })),
      { name: 'token', in: 'query' },
    ];
    const securitySchemes = {
      header: { type: 'apiKey', in: 'header', name: 'X-Key' },
      query: { type: 'apiKey', in: 'query', name: 'token' },
    };
    const target = {
      origin: 'https://desk.test',
      headers: { 'X-Team': 'a' },
      idempotency: { header: 'Request-Id' },
    };
    expect(argumentsOf(await toolOf({ parameters }, { components: { securitySchemes }, target }))).toEqual([
      'If-Match',
    ]);
  });

  test('follow the path template where the declarations do not', async () => {
    const tool = await toolOf({ parameters: [{ name: 'stale', in: 'path' }] }, { path: '/x/{id}' });
    expect(tool.inputSchema).toMatchObject({ required: ['id'] });
    expect(argumentsOf(tool)).toEqual(['id']);
  });

  test('of a GET have no optional body', async () => {
    const { tools } = await readPaths({ '/a': { get: bodyOf({}, 'application/x-www-form-urlencoded') } });
    expect(argumentsOf(tools[0])).toEqual([]);
  });
});

describe('a schema', () => {
  test.each([
    [
      { type: 'string', nullable: true, enum: ['a', 'a'] },
      { type: ['string', 'null'], enum: ['a', null] },
    ],
    [{ nullable: true }, {}],
    [{ nullable: true, allOf: [text] }, { type: ['string', 'null'] }],
    [
      { type: ['integer', null], exclusiveMaximum: 5 },
      { type: ['integer', 'null'], exclusiveMaximum: 5 },
    ],
    [
      { minimum: 0, exclusiveMinimum: true, maximum: 9, exclusiveMaximum: false },
      { exclusiveMinimum: 0, maximum: 9 },
    ],
    [
      { type: 'file', required: true, pattern: '\\A(?i)a', maximum: 2 ** 63, 'x-a': 1, $id: 'a', xml: {} },
      {},
    ],
    [{ type: 'string', enum: [1, '2'] }, text],
    [{ items: [text] }, { prefixItems: [text] }],
    [{ properties: { example: text, nullable: text } }, { properties: { example: text, nullable: text } }],
    [
      { ...ref('Text'), description: 'Mine.' },
      { type: 'string', description: 'Mine.' },
    ],
    [
      { ...ref('Text'), maxLength: 2 },
      { maxLength: 2, allOf: [text] },
    ],
  ])('%j becomes %j', async (given, expected) => {
    expect((await converted(given, { Text: text })).body).toEqual(expected);
  });

  test('does not ask for a read-only property, wherever that is required', async () => {
    const Ticket = { properties: { id: ref('Id'), title: text }, required: ['id'] };
    const { inputSchema, fits } = await converted(
      { allOf: [ref('Ticket'), { required: ['id', 'title'] }] },
      { Ticket, Id: { type: 'integer', readOnly: true } },
    );
    expect(JSON.stringify(inputSchema)).not.toContain('"id"');
    expect([{ title: 'a' }, {}].map(fits)).toEqual([true, false]);
  });

  test('accepts a value that fits two alternatives', async () => {
    const { fits } = await converted({ oneOf: [{ type: 'number' }, { type: 'integer' }], nullable: true });
    expect([1, null, 'a'].map(fits)).toEqual([true, true, false]);
  });

  test('can be recursive', async () => {
    const Folder = {
      type: 'object',
      properties: { name: text, parent: { ...ref('Folder'), nullable: true } },
    };
    const { inputSchema, fits } = await converted(ref('Folder'), { Folder, Unused: text });
    expect(Object.keys(inputSchema.$defs)).toEqual(['Folder']);
    expect([{ parent: { parent: null } }, { parent: { parent: { name: 1 } } }].map(fits)).toEqual([
      true,
      false,
    ]);
  });

  test.each(['Pet', 'Cat'])(
    '%s can be validated, though Pet and Cat are defined by each other',
    async (name) => {
      const { fits } = await converted(ref(name), {
        Pet: { required: ['kind'], oneOf: [ref('Cat')], discriminator: { propertyName: 'kind' } },
        Cat: { allOf: [ref('Pet'), { required: ['lives'] }] },
      });
      expect([{ kind: 'cat', lives: 9 }, { kind: 'cat' }, { lives: 9 }].map(fits)).toEqual([
        true,
        false,
        false,
      ]);
    },
  );

  test('that doubles at each of 60 levels stays small, through references or YAML aliases', async () => {
    const levels = Array.from({ length: 60 }, (_, level) => level);
    const schemas = levels.map((n) => [`L${n + 1}`, { properties: { a: ref(`L${n}`), b: ref(`L${n}`) } }]);
    const { inputSchema } = await converted(ref('L60'), { L0: text, ...Object.fromEntries(schemas) });
    expect(JSON.stringify(inputSchema).length).toBeLessThan(10_000);

    const { tools } = await readFiles({
      'desk.yaml': `openapi: 3.0.0
x-0: &L0 { type: string }
${levels.map((n) => `x-${n + 1}: &L${n + 1} { default: *L${n}, properties: { a: *L${n}, b: *L${n} } }`).join('\n')}
paths: { /a: { post: { requestBody: { content: { application/json: { schema: *L60 } } } } } }`,
    });
    expect(JSON.stringify(tools[0].inputSchema).length).toBeLessThan(20_000);
  });

  test('that is 100 levels deep still checks its last level', async () => {
    const schemas = Array.from({ length: 100 }, (_, n) => [`L${n + 1}`, { items: ref(`L${n}`) }]);
    const { fits } = await converted(ref('L100'), { L0: text, ...Object.fromEntries(schemas) });
    const nested = (value) => schemas.reduce((inner) => [inner], value);
    expect([nested('a'), nested(1)].map(fits)).toEqual([true, false]);
  });
});
