import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Validator } from '@seriousme/openapi-schema-validator';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { createGateway } from '../../dist/gateway/app.js';
import { ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell, succeeds } from '../support/stack.js';
import { useServer } from '../support/targets/index.js';
import { startShop } from '../support/targets/shop.js';
import { furnish, targetsAt } from '../support/tenant.js';

const shop = useServer(startShop);
const stack = useStack(() => ({ config: { targets: targetsAt(shop), recovery: { answerWithin: '1s' } } }));
const ajv = () => new Ajv2020({ strict: false, validateFormats: false });
const openApi = async () => (await stack().http('GET', '/openapi.json', undefined, { token: null })).body;

test("the OpenAPI document is valid, and has exactly the gateway's routes", async () => {
  const document = await openApi();
  expect(await new Validator().validate(document)).toEqual({ valid: true });
  const served = createGateway({ ledger: {} }).routes.filter(
    ({ method, path }) => method !== 'ALL' && !path.endsWith('/tunnel'),
  );
  expect(
    new Set(
      Object.entries(document.paths).flatMap(([path, methods]) =>
        Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
      ),
    ),
  ).toEqual(new Set(served.map(({ method, path }) => `${method} ${path.replace(/:(\w+)/g, '{$1}')}`)));
});

test("the gateway's answers fit it", async () => {
  const [document, acme] = [await openApi(), await furnish(stack(), shop, 'acme', 'quince')];
  const validator = ajv().addSchema(document, 'writ');
  const ids = {
    operations: acme.operationIds,
    environments: [acme.environmentId],
    approvals: [acme.approvalId],
  };
  const checked = shell('echo a | tee f', {
    operationId: 'checked',
    artifacts: ['f', 'absent'],
    expectedEvidence: [succeeds('false')],
  });
  const calls = [
    ['post', '/v1/tickets', '/v1/tickets', checked],
    ['post', '/v1/operations', '/v1/operations?wait=60s', checked],
    [
      'post',
      '/v1/operations',
      '/v1/operations?wait=60s',
      { ...checked, authorizationTicket: await acme.client.issueTicket(checked) },
    ],
    ...Object.keys(document.paths)
      .filter((path) => document.paths[path].get)
      .flatMap((path) =>
        (path.includes('{') ? (ids[path.split('/')[2]] ?? []) : ['']).map((id) => [
          'get',
          path,
          path.replace('{id}', id),
        ]),
      ),
  ];
  for (const [method, route, path, sent] of calls) {
    const { status, headers, body } = await stack().http(method.toUpperCase(), path, sent, {
      token: acme.token,
    });
    const { responses } = document.paths[route][method];
    const { schema } = (responses[status] ?? (status >= 400 && responses.default)).content[
      headers.get('Content-Type')
    ];
    const fits = validator.validate(schema.$ref ? `writ${schema.$ref}` : schema, body);
    expect(fits || validator.errors, path).toBe(true);
  }
  await acme.settle();
  await acme.destroy();
});

test('the JSON Schemas take every example, refuse a misspelt key at any depth, and hold nothing of this machine', async () => {
  const printed = async (which) => (await stack().cli(['schema', which])).stdout;
  const [request, config] = [await printed('request'), await printed('config')];
  const [isRequest, isConfig] = [request, config].map((text) => ajv().compile(JSON.parse(text)));
  const examples = readdirSync(join(ROOT, 'examples'), { recursive: true }).filter(
    (name) => /\.yaml$/.test(name) && !name.startsWith('policy'),
  );
  expect(examples.length).toBeGreaterThan(10);
  for (const name of examples) {
    const [fits, given] = [
      name.endsWith('writ.yaml') ? isConfig : isRequest,
      parse(readFileSync(join(ROOT, 'examples', name), 'utf8')),
    ];
    expect(fits(given) || fits.errors, name).toBe(true);
  }
  const shortForms = [
    { policy: { approvals: { webhook: 'https://hooks.test/' } } },
    { policy: { files: 'rules.cedar' } },
    { targets: { anthropic: { connectTo: '127.0.0.1:1' } }, agents: { claude: { package: 'other' } } },
  ];
  for (const given of shortForms) expect(isConfig(given) || isConfig.errors).toBe(true);
  const incomplete = [{ targets: { shop: { risk: 'low' } } }, { agents: { own: { package: 'other' } } }];
  expect(incomplete.map((one) => isConfig(one))).toEqual([false, false]);
  const wrong = [
    shell('true', { timeout: 1 }),
    { actionType: 'browser', actionPayload: { steps: [{ clik: 'a' }] } },
    shell('true', { expectedEvidence: [{ probe: shell('true') }] }),
  ];
  expect(wrong.map((one) => isRequest(one))).toEqual([false, false, false]);
  expect(
    [{ sandbox: { provder: 'docker' } }, { targets: { shop: { orign: 'https://shop.test' } } }].map((one) =>
      isConfig(one),
    ),
  ).toEqual([false, false]);
  expect(config).toBe(`${readFileSync(join(ROOT, 'dist/schemas/config.json'))}\n`);
});
