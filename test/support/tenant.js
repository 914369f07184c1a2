import { decodeJwt } from 'jose';
import { expect } from 'vitest';
import { background } from './environments.js';
import { change, shell } from './stack.js';
import { httpAction, mishaps, order } from './targets/shop.js';

/** The targets that `furnish` needs. */
export const targetsAt = (shop) => ({
  ...shop.targets,
  bank: shop.target('bank', { risk: { write: 'high' } }),
});

/** Gives a tenant one of everything. `mark` is in each name and each content, so that a leak can be searched for. */
export async function furnish(stack, shop, tenant, mark) {
  const token = await stack.clientWith(stack.status.token, tenant).createToken('admin', `${mark}-admin`);
  const client = stack.clientWith(token);
  async function must(name, request, status = 'completed') {
    const observation = await client.submit({ ...request, operationId: `${mark}-${name}` }, '60s');
    expect(observation.status, JSON.stringify(observation)).toBe(status);
    return observation;
  }
  const [environmentId, volume, secret, template, profile] = [
    'env',
    'volume',
    'secret',
    'template',
    'profile',
  ].map((name) => `${mark}-${name}`);
  await client.setSecret(secret, `value-of-${mark}`);
  const cookies = [{ name: 'session', value: `value-of-${mark}`, domain: 'shop.test' }];
  await client.admin.importProfile(profile, { cookies });
  const ran = await must(
    'ran',
    shell(`echo ${mark} | tee out data/f`, {
      artifacts: ['out'],
      environment: { volumes: { [volume]: '/workspace/data' }, workspace: { trackChanges: true } },
    }),
  );
  await must('built', {
    actionType: 'template',
    actionPayload: { name: template, setup: [`echo ${mark} > seed`] },
  });
  await must(
    'created',
    change(environmentId, 'create', { workspace: { files: { note: mark }, trackChanges: true } }),
  );
  const { snapshot } = (await must('saved', change(environmentId, 'snapshot'))).result;
  const serving = await must('serving', {
    ...background(`echo ${mark}; sleep 600`),
    environment: { id: environmentId },
  });
  const tunnel = await must('tunnel', change(environmentId, 'forward', {}, { port: 8000 }));
  const compensation = httpAction('http://bare.test/orders/{{$.body.id}}', { method: 'DELETE' });
  const paid = await must('paid', order('bare', `${mark}-paid`, { recovery: { compensation } }));
  shop.of(`${mark}-lost`).plan.push(mishaps.dropAnswer);
  const lost = await must('lost', order('bare', `${mark}-lost`), 'unknown');
  const { approvalId } = (await must('asked', order('bank', `${mark}-asked`), 'rejected')).error;
  const unused = shell('true', { operationId: `${mark}-unused` });
  unused.authorizationTicket = await client.issueTicket(unused);
  const [{ tokenId }] = await client.admin.listTokens();
  return {
    client,
    token,
    tokenId,
    environmentId,
    volume,
    secret,
    template,
    snapshot,
    approvalId,
    unused,
    ran,
    profile,
    ticketId: decodeJwt(unused.authorizationTicket).jti,
    uri: ran.artifacts[0].uri,
    operationIds: [ran, serving, tunnel, paid, lost].map(({ operationId }) => operationId),
    servingId: serving.operationId,
    settle: () => client.resolve(lost.operationId, { effect: 'applied', reason: `seen by ${mark}` }),
    destroy: () => must('destroyed', change(environmentId, 'destroy', {}, { discard: true })),
  };
}
