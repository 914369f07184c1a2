import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { eventually, temporaryFolder } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, order, startShop } from '../support/targets/shop.js';

const folder = temporaryFolder('undo');
afterAll(() => rmSync(folder, { recursive: true }));
const policy = join(folder, 'policy.cedar');
writeFileSync(
  policy,
  `permit (principal, action, resource);
@reason("orders are final here")
forbid (principal, action, resource == Target::"settled") when { context.input has method && context.input.method == "DELETE" };
@reason("voiding needs a person")
forbid (principal, action, resource == Target::"keyed") when { context.input has method && context.input.method == "DELETE" }
unless { context.approved };`,
);

const shop = useServer(startShop);
const stack = useStack(() => ({ config: { targets: shop.targets, policy: { files: [policy] } } }));

const tokens = {};
beforeAll(async () => {
  for (const name of ['ann', 'bob']) tokens[name] = await stack().client.createToken('approver', name);
});
const as = (name) => ({ env: { WRIT_URL: stack().status.url, WRIT_TOKEN: tokens[name] } });
const post = (name, path, body) => stack().http('POST', path, body, { token: tokens[name] });

async function placeOrder(target) {
  const id = newId();
  const compensation = httpAction(`http://${target}.test/orders/{{$.body.id}}`, { method: 'DELETE' });
  await stack().execute(order(target, id, { recovery: { compensation } }));
  return { id, book: shop.of(id) };
}

test("an approver runs an operation's own undo once, and the audit log names the approver", async () => {
  const { id, book } = await placeOrder('bare');
  for (const _ of [1, 2])
    expect(await stack().json(['compensate', id], as('ann'))).toMatchObject({
      code: 0,
      operationId: `${id}.undo`,
    });
  expect(book.deletes).toHaveLength(1);
  const { items } = (await stack().http('GET', `/v1/audit?operationId=${id}.undo`)).body;
  expect(items.find(({ entry }) => entry.event === 'ticket.issued').entry.actor).toMatchObject({
    role: 'approver',
    name: 'ann',
  });
});

test('an approver can start nothing but that exact request', async () => {
  const { id, book } = await placeOrder('bare');
  const undo = await stack().client.compensationOf(id);
  for (const path of ['/v1/tickets', '/v1/operations'])
    expect((await post('ann', path, undo)).status).toBe(403);
  const answer = await post('ann', `/v1/operations/${id}/compensate?wait=30s`, order('bare', id));
  expect(answer.body).toMatchObject({ operationId: `${id}.undo`, status: 'completed' });
  expect([book.sends.length, book.deletes.length]).toEqual([1, 1]);
});

test("another tenant's approver does not find the operation", async () => {
  const { id, book } = await placeOrder('bare');
  tokens.stranger = await stack().clientWith(stack().status.token, 'other').createToken('approver');
  expect((await post('stranger', `/v1/operations/${id}/compensate`)).status).toBe(404);
  expect(book.deletes).toEqual([]);
});

test('policy can deny the undo', async () => {
  const { id, book } = await placeOrder('settled');
  expect(await stack().json(['compensate', id], as('ann'))).toMatchObject({
    status: 'rejected',
    error: { code: 'policy_denied', message: expect.stringContaining('orders are final here') },
  });
  expect(book.deletes).toEqual([]);
});

test('an undo that needs an approval waits for another approver', async () => {
  const { id, book } = await placeOrder('keyed');
  const waiting = stack().json(['compensate', id], as('ann'));
  const { approvalId } = await eventually(
    'the approval',
    async () => (await stack().client.approvals.list())[0],
  );
  expect(await post('ann', `/v1/operations/${id}/compensate`)).toMatchObject({
    status: 202,
    body: { approvalId },
  });
  expect((await post('ann', `/v1/approvals/${approvalId}/approve`)).status).toBe(403);
  expect(book.deletes).toEqual([]);
  await post('bob', `/v1/approvals/${approvalId}/approve`);
  expect(await waiting).toMatchObject({ code: 0, status: 'completed' });
  expect(book.deletes).toHaveLength(1);
});

test('a denied undo can be asked for again once the denial is lifted', async () => {
  const { id, book } = await placeOrder('keyed');
  const ask = () => post('ann', `/v1/operations/${id}/compensate`);
  const denied = (await ask()).body.approvalId;
  await post('bob', `/v1/approvals/${denied}/deny`);
  expect(JSON.stringify((await ask()).body)).toContain(`writ approvals lift ${denied}`);
  await post('bob', `/v1/approvals/${denied}/lift`);
  await post('bob', `/v1/approvals/${(await ask()).body.approvalId}/approve`);
  expect(book.deletes).toEqual([]);
  await ask();
  expect([(await stack().final(`${id}.undo`)).status, book.deletes.length]).toEqual(['completed', 1]);
});
