import { once } from 'node:events';
import { readdirSync, statSync } from 'node:fs';
import { request as httpRequest } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { limits } from '../../dist/shared/limits.js';
import { useWorld } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { files, shell, workspace } from '../support/stack.js';
import {
  BACKTRACKS,
  backtrackingMatch,
  checking,
  DASHED_NAME,
  dashedGlob,
  longList,
  manyConnections,
  manyFiles,
  NEAR_MISS,
  unfittingPatch,
  wildcardOver,
} from '../support/stalling-inputs.js';

const SHOP = 'https://shop.test';
const answerJson = (text) => (_, response) =>
  response.writeHead(200, { 'Content-Type': 'application/json' }).end(text);

const world = useWorld(({ routes }) => {
  routes['/list'] = answerJson(longList());
  routes['/names'] = answerJson(JSON.stringify([NEAR_MISS]));
});
const stack = useStack(() =>
  world.stackOptions({
    targets: { shop: { origin: SHOP, connectTo: world.secure.address } },
    capabilities: {
      greet: {
        input: { required: ['name'], properties: { name: { type: 'string', pattern: BACKTRACKS } } },
        action: { actionType: 'shell', actionPayload: { argv: ['echo', '{{input.name}}'] } },
      },
    },
  }),
);

/** A tenant gets one thread at a time, so work that runs into the limit does so as a tenant of its own. */
const executeAs = (tenant, request) =>
  stack().clientWith(stack().status.token, tenant).submit(request, '100s');
const reading = (path) => ({ actionType: 'http', actionPayload: { url: SHOP + path } });
const overLimit = { code: 'evidence_unavailable', message: expect.stringContaining('takes more than 5 s') };

function startUpload(path, bytes) {
  const { url, token } = stack().status;
  const headers = { Authorization: `Bearer ${token}`, 'Content-Length': bytes };
  const sending = httpRequest(url + path, { method: 'POST', headers, agent: false }).on('error', () => {});
  const answer = once(sending, 'response').then(async ([response]) => [
    response.statusCode,
    await json(response),
  ]);
  return { sending, answer };
}

const stagedWithSize = (bytes) =>
  readdirSync(join(stack().home, 'staging')).filter(
    (name) => statSync(join(stack().home, 'staging', name), { throwIfNoEntry: false })?.size === bytes,
  );

// The uploads wait for half a minute, which the other tests use.
describe.concurrent('inputs that could stall the stack', () => {
  test('a body that stalls is answered with a timeout, and its connection and its file are freed', async () => {
    const uploads = ['/v1/artifacts', '/v1/tickets'].map((path) => startUpload(path, 1e6));
    const closed = uploads.map(({ sending }) => once(sending, 'close'));
    for (const { sending } of uploads) sending.write(Buffer.alloc(4321, ' '));
    await eventually('the staged file', () => stagedWithSize(4321).length === 1);
    for (const { answer } of uploads) expect(await answer).toMatchObject([408, { code: 'timeout' }]);
    await Promise.all(closed);
    expect(stagedWithSize(4321)).toEqual([]);
  });

  test('an upload that is slow, and moves, finishes', async () => {
    const bytes = limits.bodyIdleMs / 1000 + 2;
    const { sending, answer } = startUpload('/v1/artifacts', bytes);
    for (let sent = 0; sent < bytes; sent++) await sleep(1000, sending.write('x'));
    expect(await answer).toMatchObject([201, { bytes }]);
  });

  test('a glob with many stars passes over a name that nearly matches, as an artifact and as read-only', async () => {
    const { artifacts: globs } = dashedGlob();
    const saved = await stack().execute(dashedGlob());
    expect([saved.status, saved.artifacts.map(({ path }) => path)]).toEqual([
      'completed',
      ['a-b-c-d-e-f.log'],
    ]);
    const given = { files: { [DASHED_NAME]: '', 'a-b-c-d-e-f.log': '' }, readOnly: globs };
    const pinned = await stack().execute(shell('rm -f ./*; ls', { environment: { workspace: given } }));
    expect(pinned.result.stdout.text).toBe('a-b-c-d-e-f.log\n');
  });

  test.each([
    ['matches', backtrackingMatch()],
    ['filter', checking(reading('/names'), { "$.body[?match(@, '(a+)+')]": { exists: false } })],
    [
      'placeholder',
      {
        ...reading('/names'),
        expectedEvidence: [
          { probe: reading('/names'), expect: { '$.status': "{{$.body[?search(@, '(a+)+b')]}}" } },
        ],
      },
    ],
  ])('a backtracking %s is stopped, and is no pass', async (tenant, request) => {
    expect(await executeAs(tenant, request)).toMatchObject({ status: 'failed', error: overLimit });
  });

  test('lookarounds and backreferences match', async () => {
    const expectations = { '$.stdout.text': { matches: '^(?!x)(\\w+) \\1(?<=c)$' } };
    expect(await stack().execute(checking(shell('printf "abc abc"'), expectations))).toMatchObject({
      status: 'verified',
    });
  });

  test("an input on which a capability's pattern backtracks is refused", async () => {
    const call = (name) => ({ actionType: 'capability', actionPayload: { name: 'greet', input: { name } } });
    const { status, body } = await stack().http(
      'POST',
      '/v1/tickets',
      { operationId: 'greet', ...call(NEAR_MISS) },
      { headers: { 'Writ-Tenant': 'schema' } },
    );
    expect([status, body.code, body.detail]).toEqual([400, 'invalid_request', overLimit.message]);
    expect((await stack().execute(call('aaa'))).result.stdout.text).toBe('aaa\n');
  });

  test('a wildcard over 200,000 items gives a verdict on every one', async () => {
    expect(await executeAs('list', wildcardOver(SHOP))).toMatchObject({ status: 'verified' });
    expect(await executeAs('list', wildcardOver(SHOP, { lte: 199_998 }))).toMatchObject({
      error: { code: 'evidence_failed' },
      evidence: [{ actual: { '$.body[*]': expect.stringMatching(/^\[0,1,2,.*cut.*,199999\]$/s) } }],
    });
  });

  test('a patch that fits nowhere in repeated lines is rejected, and one that fits a large file is applied', async () => {
    expect(await executeAs('patch', unfittingPatch())).toMatchObject({
      effect: 'none',
      error: { code: 'patch_rejected' },
    });
    const content = '--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+ccc\n';
    const request = files(
      { op: 'patch', path: 'f', content },
      workspace({ f: `${'a\n'.repeat(100_000)}b\n` }),
    );
    expect(await executeAs('patch', request)).toMatchObject({
      status: 'completed',
      result: { bytes: 200_004 },
    });
  });

  test('too many files, or too deep a body, are refused at tickets and at operations', async () => {
    const bodies = [
      [JSON.stringify(manyFiles(500_000)), 'more than 250000 values'],
      [JSON.stringify({ operationId: 'x', ...manyFiles(10_001) }), 'workspace.files: lists more than 10000'],
      [`${'['.repeat(100_000)}${']'.repeat(100_000)}`, 'nests deeper than 64'],
    ];
    for (const path of ['/v1/tickets', '/v1/operations'])
      for (const [sent, cause] of bodies) {
        const { status, body } = await stack().http('POST', path, sent);
        expect([status, body.code, body.detail]).toEqual([
          400,
          'invalid_request',
          expect.stringContaining(cause),
        ]);
      }
  });

  test('a request that is validated on a thread runs as it was sent', async () => {
    expect((await executeAs('large', manyFiles(3000))).result.stdout.text).toBe('3000\n');
  });

  test('each of 500 connections at once gets its answer', async () => {
    const environment = { network: { mode: 'allowlist', allow: ['shop'] } };
    const { result } = await executeAs('parallel', shell(manyConnections(`${SHOP}/`, 500), { environment }));
    expect(result.stdout.text).toBe('500\n');
  });
});
