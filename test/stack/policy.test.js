import { createHash, generateKeyPairSync, randomUUID } from 'node:crypto';
import { copyFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import canonicalize from 'canonicalize';
import { decodeJwt, decodeProtectedHeader, SignJWT } from 'jose';
import { afterAll, describe, expect, test } from 'vitest';
import { startSite } from '../support/network/sites.js';
import { eventually, processesWith, ROOT, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { Stack, shell, succeeds } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { sqlAction } from '../support/targets/postgres.js';
import { httpAction, order, startShop } from '../support/targets/shop.js';

const PERMIT = 'permit (principal, action, resource);\n';
const forbid = (when, scope = 'principal, action, resource') =>
  `${PERMIT}forbid (${scope}) when { ${when} };`;
const shop = useServer(startShop);

describe('writ policy test', () => {
  const idle = new Stack();
  afterAll(() => rmSync(idle.folder, { recursive: true }));
  const example = (name) => join(ROOT, 'examples/policy', name);

  function judge(policy, request, more = []) {
    idle.configure({
      targets: { shop: { origin: 'https://shop.test' }, db: { postgres: 'postgres://db.test/a' } },
      policy: { files: ['a.cedar'] },
    });
    writeFileSync(join(idle.home, 'a.cedar'), policy);
    return idle.json(['policy', 'test', '-', ...more], { input: JSON.stringify(request) });
  }
  const refund = (json) => httpAction('https://shop.test/refunds', { method: 'POST', json });

  test('passes the example, with no stack, and exits 1 under a policy that lets all through', async () => {
    copyFileSync(join(ROOT, 'examples/refund/writ.yaml'), join(idle.home, 'writ.yaml'));
    const { code, results } = await idle.json([
      'policy',
      'test',
      example('cases.yaml'),
      '--policy',
      example('policy.cedar'),
    ]);
    expect([code, results.map(({ verdict }) => verdict)]).toEqual([
      0,
      ['allow', 'approval', 'deny', 'deny', 'approval'],
    ]);
    expect((await idle.json(['policy', 'test', example('cases.yaml')])).code).toBe(1);
  });

  test("applies a target's onlyCapabilities", async () => {
    const write = refund({});
    idle.configure({
      targets: { shop: { origin: 'https://shop.test', onlyCapabilities: true } },
      capabilities: { refund: { description: 'Refunds.', action: write } },
    });
    const cases = [
      { request: write, expect: 'deny' },
      { request: httpAction('https://shop.test/refunds'), expect: 'allow' },
      { request: { actionType: 'capability', actionPayload: { name: 'refund' } }, expect: 'allow' },
    ];
    const { code, stderr, results } = await idle.json(['policy', 'test', '-'], {
      input: JSON.stringify(cases),
    });
    expect([code, results?.[0].reasons], stderr).toEqual([
      0,
      [expect.stringContaining('only through a capability')],
    ]);
  });

  const by = (identity) => shell('true', { identity });
  test.each([
    [
      'the subject',
      forbid('true', 'principal == Subject::"intern", action, resource'),
      by({ subject: 'intern' }),
      by({ subject: 'lead' }),
    ],
    [
      'the user acted for',
      forbid('context has onBehalfOf && context.onBehalfOf == "u1"'),
      by({ onBehalfOf: 'u1' }),
      by({ onBehalfOf: 'u2' }),
    ],
    ['the tenant', forbid('context.tenant == "acme"'), by({ tenant: 'acme' }), by({})],
    [
      'the action and target',
      forbid('true', 'principal, action == Action::"sql", resource == Target::"db"'),
      sqlAction('db', 'SELECT 1'),
      refund({}),
    ],
    ['the risk', forbid('context.risk == "medium"'), refund({}), httpAction('https://shop.test/')],
    [
      'the isolation',
      forbid('context.isolation == "namespaces"'),
      shell('true'),
      shell('true', { environment: { isolation: 'vm' } }),
    ],
    [
      'an amount',
      forbid('context.input.json.cents > 500'),
      refund({ cents: 5_000_000 }),
      refund({ cents: 500 }),
    ],
    [
      'an amount with a fraction, or typed as text',
      forbid('context.decimal.json.usd.greaterThan(decimal("5.0"))'),
      refund({ usd: '5.01' }),
      refund({ usd: 4.99 }),
    ],
    [
      'SQL',
      forbid('context.command like "*DROP *"'),
      sqlAction('db', 'DROP TABLE t', { write: true }),
      sqlAction('db', 'SELECT 1'),
    ],
    [
      'a command in a probe',
      forbid('context.command like "*rm -rf*"'),
      shell('true', { expectedEvidence: [succeeds('rm -rf x')] }),
      shell('true'),
    ],
    [
      'an input that a rule cannot read',
      forbid('context.input.json.cents > 500'),
      refund({ cents: 'a lot' }),
      refund({ cents: 1 }),
    ],
  ])('judges by %s', async (_, policy, denied, allowed) => {
    const { results } = await judge(policy, [
      { request: denied, expect: 'deny' },
      { request: allowed, expect: 'allow' },
    ]);
    expect(results.map(({ verdict }) => verdict)).toEqual(['deny', 'allow']);
  });

  test('gives one version to a policy however it was saved, and another once a rule changes', async () => {
    const clean = forbid('context.command like "*cd /\nrm *"');
    const [first, windows, changed] = [
      await judge(clean, shell('cd /\nrm x')),
      await judge(`\uFEFF${clean.replaceAll('\n', '\r\n')}`, shell('cd /\nrm x')),
      await judge(clean.replace('rm', 'mv'), shell('cd /\nrm x')),
    ];
    expect(first).toMatchObject({ version: expect.any(String), results: [{ verdict: 'deny' }] });
    expect(windows).toEqual(first);
    expect(changed.version).not.toBe(first.version);
  });

  test.each([
    ['bad syntax', `${PERMIT}\nforbid (principal action);`, /a.cedar is not valid Cedar: line 3/],
    [
      'a misspelt target',
      forbid('true', 'principal, action, resource == Target::"shpo"'),
      /Target::"shpo", which does not exist/,
    ],
    ['a misspelt fact', forbid('context has comand'), /context.comand, which does not exist/],
    ['a misspelt type', forbid('true', 'principal is User, action, resource'), /the type User/],
    ['no permit', 'forbid (principal, action, resource) when { false };', /permit nothing/],
  ])('names %s', async (_, policy, message) => {
    expect(await judge(policy, shell('true'))).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(message),
    });
  });
});

describe("the operator's policy", () => {
  const stack = useStack(() => ({ config: { targets: shop.targets } }));
  async function apply(policy) {
    writeFileSync(join(stack().home, 'rules.cedar'), policy);
    stack().configure({ targets: shop.targets, policy: { files: ['rules.cedar'], version: 'v7' } });
    return stack().cli(['up']);
  }
  const LARGE = `${PERMIT}@reason("it is large") forbid (principal, action == Action::"http", resource) when { context.input.json.cents > 500 } unless { context.approved };`;
  const paying = (cents, operationId = newId()) => ({
    operationId,
    ...httpAction('http://bare.test/orders', { method: 'POST', json: { ref: operationId, cents } }),
  });

  test('tells $5 from $50,000, and is asked again after an approval', async () => {
    await apply(LARGE);
    const [small, large] = [await stack().ticketed(paying(500)), paying(5_000_000)];
    expect((await stack().execute(small)).status).toBe('completed');
    const { error } = await stack().execute(large);
    expect(error).toMatchObject({
      code: 'approval_required',
      message: expect.stringContaining('it is large'),
    });
    await stack().client.approvals.approve(error.approvalId);

    await apply(LARGE.replace(' unless { context.approved }', ''));
    expect([(await stack().execute(large)).error.code, shop.of(large.operationId).sends]).toEqual([
      'policy_denied',
      [],
    ]);
    const versions = [small, await stack().ticketed(paying(1))].map(
      ({ authorizationTicket }) => decodeJwt(authorizationTicket).policyVersion,
    );
    expect(versions).toEqual([
      expect.stringMatching(/^v7\+\w{16}$/),
      expect.not.stringContaining(versions[0]),
    ]);
  });

  test('stays in force when an edit breaks it', async () => {
    await apply(LARGE);
    expect(await apply('permit (')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('rules.cedar is not valid Cedar'),
    });
    expect((await stack().execute(paying(501))).error.code).toBe('approval_required');
    await apply(PERMIT);
  });

  test('revoking a ticket cancels its operation', async () => {
    const seconds = uniqueSeconds();
    const id = await stack().begin(`echo go; sleep ${seconds}`);
    expect((await stack().cli(['ticket', 'revoke', (await stack().client.record(id)).ticket.jti])).code).toBe(
      0,
    );
    expect([(await stack().client.wait(id)).status, processesWith(seconds)]).toEqual(['cancelled', []]);
  });

  test('after a rotation older tickets hold, and after one with --revoke they do not', async () => {
    const [kept, stolen] = [await stack().ticketed(shell('true')), await stack().ticketed(shell('true'))];
    await stack().cli(['key', 'rotate']);
    const fresh = await stack().ticketed(shell('true'));
    const [before, after] = [kept, fresh].map(
      ({ authorizationTicket }) => decodeProtectedHeader(authorizationTicket).kid,
    );
    expect(after).not.toBe(before);
    for (const request of [kept, fresh]) expect((await stack().execute(request)).status).toBe('completed');

    const running = await stack().begin('echo go; sleep 60');
    await stack().cli(['key', 'rotate', '--revoke']);
    expect((await stack().execute(stolen)).error).toMatchObject({
      code: 'ticket_invalid',
      message: expect.stringContaining('key was revoked'),
    });
    expect((await stack().client.wait(running)).status).toBe('cancelled');
    expect((await stack().execute(shell('true'))).status).toBe('completed');
  });
});

describe('an outside issuer', () => {
  function newKey() {
    const [{ privateKey, publicKey }, kid] = [generateKeyPairSync('ed25519'), randomUUID()];
    return { privateKey, kid, jwk: { ...publicKey.export({ format: 'jwk' }), kid } };
  }
  const [inline, first, second] = [newKey(), newKey(), newKey()];
  const published = [first.jwk];
  const site = useServer(() =>
    startSite({ routes: { '/jwks': (_, response) => response.end(JSON.stringify({ keys: published })) } }),
  );
  const stack = useStack(() => ({
    config: {
      targets: { bank: shop.target('bank', { risk: { write: 'high' } }) },
      policy: {
        issuers: {
          remote: { jwks: `http://${site.address}/jwks` },
          narrow: { jwks: { keys: [inline.jwk] }, tenants: ['acme'] },
        },
      },
    },
  }));

  /** As a service in any language would: from the documented claims alone. */
  async function send(iss, { privateKey, kid }, draft, claims) {
    const request = { operationId: newId(), ...draft };
    const grant = { targets: ['sandbox'], scopes: ['sandbox:exec'], risk: 'low' };
    const fingerprint = createHash('sha256').update(canonicalize(request)).digest('hex');
    const authorizationTicket = await new SignJWT({
      iss,
      sub: 'agent',
      jti: randomUUID(),
      tenant: 'local',
      fingerprint,
      policyVersion: '1',
      ...grant,
      ...claims,
    })
      .setProtectedHeader({ alg: 'EdDSA', typ: 'writ-ticket+jwt', kid })
      .setAudience((await stack().client.admin.keys()).audience)
      .setIssuedAt()
      .setExpirationTime('5m')
      .sign(privateKey);
    const { status, error } = await stack()
      .clientWith(stack().status.token, claims?.tenant)
      .submit({ ...request, authorizationTicket }, '60s');
    return error?.code ?? status;
  }

  test('is trusted by its JWKS, also after it adds a key', async () => {
    expect([await send('remote', first, shell('true')), await send('remote', second, shell('true'))]).toEqual(
      ['completed', 'ticket_invalid'],
    );
    published.push(second.jwk);
    await eventually(
      'the new key',
      async () => (await send('remote', second, shell('true'))) === 'completed',
    );
  });

  test('is held to its own keys and tenants', async () => {
    expect(await send('narrow', inline, shell('true'), { tenant: 'acme' })).toBe('completed');
    for (const [iss, key] of [
      ['narrow', inline],
      ['remote', inline],
      ['stranger', first],
    ])
      expect(await send(iss, key, shell('true'))).toBe('ticket_invalid');
  });

  test('must name an approval for high risk', async () => {
    const id = newId();
    const grant = { targets: ['bank'], scopes: ['bank:read', 'bank:write'], risk: 'high' };
    expect(await send('remote', first, order('bank', id), { ...grant, risk: 'medium' })).toBe(
      'ticket_mismatch',
    );
    expect([await send('remote', first, order('bank', id), grant), shop.of(id).sends]).toEqual([
      'ticket_invalid',
      [],
    ]);
    expect(await send('remote', first, order('bank', id), { ...grant, approvalId: 'change-41' })).toBe(
      'completed',
    );
  });
});
