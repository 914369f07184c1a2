import { createHash, generateKeyPairSync, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import canonicalize from 'canonicalize';
import { decodeJwt, decodeProtectedHeader, SignJWT } from 'jose';
import { describe, expect, test } from 'vitest';
import { signalProcess } from '../../dist/stores/process-identity.js';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider, useStack } from '../support/setups.js';
import { shell, succeeds } from '../support/stack.js';
import { useTemporal } from '../support/temporal.js';

const now = () => Math.floor(Date.now() / 1000);
const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');

/** The request with its ticket changed and signed again, by default with the installation's own key. */
async function resigned(stack, request, { claims, header, key } = {}) {
  const ticket = request.authorizationTicket;
  const authorizationTicket = await new SignJWT({ ...decodeJwt(ticket), ...claims })
    .setProtectedHeader({ ...decodeProtectedHeader(ticket), ...header })
    .sign(key ?? JSON.parse(readFileSync(join(stack.home, 'ticket-key.json'), 'utf8')).key);
  return { ...request, authorizationTicket };
}

const claiming = (claims) => (request, stack) => resigned(stack, request, { claims });
const withTicket = (change) => (request) => ({
  ...request,
  authorizationTicket: change(...request.authorizationTicket.split('.')),
});

const spoilings = [
  ['no ticket', 'ticket_missing', withTicket(() => undefined)],
  ['an empty ticket', 'ticket_missing', withTicket(() => '')],
  ['a ticket that is no JWT', 'ticket_invalid', withTicket(() => 'let me in')],
  ['a ticket that is no text', 'ticket_invalid', withTicket(() => ({ ok: true }))],
  [
    'no signature',
    'ticket_invalid',
    withTicket((_, claims) => `${encode({ alg: 'none', typ: 'writ-ticket+jwt' })}.${claims}.`),
  ],
  [
    'a claim edited after signing',
    'ticket_invalid',
    withTicket(
      (head, claims, signature) =>
        `${head}.${encode({ ...decodeJwt(`.${claims}.`), risk: 'high' })}.${signature}`,
    ),
  ],
  [
    'another key',
    'ticket_invalid',
    (request, stack) => resigned(stack, request, { key: generateKeyPairSync('ed25519').privateKey }),
  ],
  [
    'another algorithm',
    'ticket_invalid',
    (request, stack) => resigned(stack, request, { header: { alg: 'HS256' }, key: Buffer.alloc(32) }),
  ],
  ['another typ', 'ticket_invalid', (request, stack) => resigned(stack, request, { header: { typ: 'JWT' } })],
  ['another issuer', 'ticket_invalid', claiming({ iss: 'urn:someone:else' })],
  ['another audience', 'ticket_invalid', claiming({ aud: 'urn:writ:other' })],
  ['no expiry', 'ticket_invalid', claiming({ exp: undefined })],
  ['no id', 'ticket_invalid', claiming({ jti: undefined })],
  ['a date in the future', 'ticket_invalid', claiming({ nbf: now() + 7200 })],
  ['an expiry that has passed', 'ticket_expired', claiming({ exp: now() - 6 })],
  ['another tenant', 'ticket_mismatch', claiming({ tenant: 'other' })],
  ['another subject', 'ticket_mismatch', claiming({ sub: 'other' })],
  ['no targets', 'ticket_mismatch', claiming({ targets: [] })],
  ['too few scopes', 'ticket_mismatch', claiming({ scopes: ['sandbox:read'] })],
  [
    'another command',
    'ticket_mismatch',
    (request) => ({ ...request, actionPayload: { command: 'echo other' } }),
  ],
  ['a wider budget', 'ticket_mismatch', (request) => ({ ...request, resourceBudget: { memoryMb: 2048 } })],
  [
    'revocation',
    'ticket_revoked',
    async (request, stack) => (await stack.client.revokeTicket(request.authorizationTicket)) && request,
  ],
];

onEveryProvider((stack) => {
  const temporal = useTemporal(stack);

  test.each(spoilings)('%s is %s at both doors, and starts nothing', async (_, code, spoil) => {
    const identity = { tenant: 'local', subject: 'coding-agent' };
    const request = await spoil(await stack().ticketed(shell('echo ran', { identity })), stack());
    const rejected = {
      operationId: request.operationId,
      status: 'rejected',
      effect: 'none',
      error: { code },
    };
    expect(await stack().http('POST', '/v1/operations?wait=1m', request)).toMatchObject({
      status: 403,
      body: rejected,
    });
    expect(await temporal.execute(request)).toMatchObject(rejected);
    expect([stack().sandboxes(), stack().markers(), await stack().client.list()]).toEqual([[], [], []]);
  });

  test('signed again unspoiled, it runs, under the id that a rejection left free', async () => {
    const request = await stack().ticketed(shell('echo ran'));
    expect((await temporal.execute({ ...request, authorizationTicket: 'spoiled' })).status).toBe('rejected');
    const good = await resigned(stack(), request, {
      header: { alg: 'Ed25519' },
      claims: { aud: ['urn:other', decodeJwt(request.authorizationTicket).aud] },
    });
    expect(await stack().execute(good)).toMatchObject({
      status: 'completed',
      result: { stdout: { text: 'ran\n' } },
    });
    expect(stack().markers()).toHaveLength(1);
  });
});

describe('authority over time', () => {
  const stack = useStack();

  test('a ticket has the claims of the contract, and a fingerprint that anyone can compute', async () => {
    const { authorizationTicket, ...sent } = await stack().ticketed(shell('echo é', { timeoutMs: 1e4 }));
    const claims = decodeJwt(authorizationTicket);
    expect(decodeProtectedHeader(authorizationTicket).typ).toBe('writ-ticket+jwt');
    expect(claims).toMatchObject({
      tenant: 'local',
      risk: 'low',
      fingerprint: createHash('sha256').update(canonicalize(sent)).digest('hex'),
    });
    expect(Object.keys(claims)).toEqual(
      expect.arrayContaining(['iss', 'aud', 'sub', 'jti', 'targets', 'scopes', 'policyVersion']),
    );
    expect(claims.exp - claims.iat).toBe(900);
  });

  test('the policy can deny a ticket', async () => {
    const request = stack().client.complete(shell('true'));
    expect(await stack().http('POST', '/v1/tickets?ttl=25h', request)).toMatchObject({
      status: 403,
      body: { code: 'policy_denied', detail: expect.stringContaining('at most 24 hours') },
    });
  });

  test('a repeat gets the first outcome, even with an expired ticket, but not with a forged one', async () => {
    const request = await stack().ticketed(shell('cat /proc/sys/kernel/random/uuid'));
    const first = await stack().execute(request);
    expect(await stack().execute(await resigned(stack(), request, { claims: { exp: now() - 60 } }))).toEqual(
      first,
    );
    const forged = await stack().execute(
      await resigned(stack(), request, { key: generateKeyPairSync('ed25519').privateKey }),
    );
    expect(forged).toMatchObject({ status: 'rejected', error: { code: 'ticket_invalid' } });
    expect(forged.result).toBeUndefined();
  });

  test('another request under a used id is a conflict, and the first is untouched', async () => {
    const operationId = randomUUID();
    const first = await stack().execute(shell('echo one', { operationId }));
    const second = await stack().ticketed(shell('echo two', { operationId }));
    expect(await stack().http('POST', '/v1/operations', second)).toMatchObject({
      status: 409,
      body: { status: 'rejected', error: { code: 'operation_conflict' } },
    });
    expect(await stack().client.get(operationId)).toEqual(first);
  });

  /** Holds an admitted request before its start, in a precondition, until `meanwhile` is done. */
  async function admitThen(prepare, meanwhile) {
    const seconds = uniqueSeconds();
    const request = await prepare(
      await stack().ticketed(
        shell('echo ran', { preconditions: [succeeds(`test -e go || sleep ${seconds}; true`)] }),
      ),
    );
    expect((await stack().client.submit(request)).status).toBe('running');
    const wake = async () =>
      process.kill(await eventually('the precondition', () => processesWith(seconds)[0]), 'SIGKILL');
    await eventually('the precondition', () => processesWith(seconds)[0]);
    await meanwhile(request);
    // A revocation has ended it already.
    for (const pid of processesWith(seconds).slice(0, 1)) signalProcess(pid, 'SIGKILL');
    return { request, wake, observation: await stack().client.wait(request.operationId) };
  }

  const lapsingSoon = (request) => resigned(stack(), request, { claims: { exp: now() + 1 } });
  const lapse = ({ authorizationTicket }) =>
    eventually('the expiry', () => now() > decodeJwt(authorizationTicket).exp + 5);

  test('a ticket revoked between admission and start starts nothing, and frees the id', async () => {
    const { request, wake, observation } = await admitThen(
      (same) => same,
      ({ authorizationTicket }) => stack().client.revokeTicket(authorizationTicket),
    );
    expect(observation).toMatchObject({
      status: 'rejected',
      effect: 'none',
      error: { code: 'ticket_revoked' },
    });
    const [again] = await Promise.all([
      stack().execute({ ...request, authorizationTicket: undefined }),
      wake(),
    ]);
    expect(again).toMatchObject({ status: 'completed', result: { stdout: { text: 'ran\n' } } });
  });

  test('a ticket that expires between admission and start starts nothing', async () => {
    const { observation } = await admitThen(lapsingSoon, lapse);
    expect(observation).toMatchObject({
      status: 'rejected',
      effect: 'none',
      error: { code: 'ticket_expired' },
    });
  });

  test('a fresh ticket renews the authority of an operation that waits', async () => {
    const { observation } = await admitThen(lapsingSoon, async (request) => {
      await stack().client.submit({ ...request, authorizationTicket: undefined });
      await lapse(request);
    });
    expect(observation.status).toBe('completed');
  });

  test('expiry does not stop work that is running', async () => {
    const request = await lapsingSoon(
      await stack().ticketed(shell('sleep 8', { expectedEvidence: [succeeds('true')] })),
    );
    expect((await stack().execute(request)).status).toBe('verified');
  });
});
