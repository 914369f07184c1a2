import { z } from 'zod';
import { actorOf, type Caller } from '../../stores/ledger/access/tokens.js';
import { requireOwner } from '../auth.js';
import { jsonBody } from '../body.js';
import { revokeTicket } from '../cancel.js';
import type { Services } from '../context.js';
import { idempotencyHeader, idempotencyIdOf } from '../parameters.js';
import { Router } from '../router.js';

const rotation = z
  .strictObject({ key: z.enum(['ticket', 'audit']).default('ticket'), revoke: z.boolean().default(false) })
  .refine(({ key, revoke }) => key === 'ticket' || !revoke, 'revoke is only for the ticket key');

const publicKeys = async ({ ledger, signer, ticketNames }: Services): Promise<object> => ({
  ...ticketNames,
  keys: (await ledger.ticketKeys.list()).map(({ kid, x, retiredAt }) => ({
    kty: 'OKP',
    crv: 'Ed25519',
    kid,
    x,
    retiredAt: retiredAt ?? undefined,
  })),
  auditKeys: signer.publicPem,
});

/**
 * Revokes the Writ-issued tickets of all running operations, which cancels them. Used when the ticket key may
 * be stolen, since the thief could have started any of them.
 */
async function revokeRunning(services: Services, caller: Caller): Promise<void> {
  const { operations } = services.ledger;
  for (const { key } of [
    ...(await operations.unreleased()),
    ...(await operations.withBackgroundProcesses()),
  ]) {
    const { tenant, ticket } = await operations.get(key);
    if (ticket.iss === services.ticketNames.issuer) await revokeTicket(services, caller, ticket.jti, tenant);
  }
}

async function rotate(services: Services, caller: Caller, details: z.output<typeof rotation>): Promise<void> {
  const { ledger, signer } = services;
  if (details.key === 'audit') signer.rotate();
  else await ledger.ticketKeys.retireAll(details);
  if (details.revoke) await revokeRunning(services, caller);
  await services.renewTicketKey();
  for (const tenant of new Set([caller.tenant, ...(await ledger.audit.tenants())]))
    await ledger.audit.append(tenant, { event: 'key.rotated', actor: actorOf(caller), details });
}

export const keyRoutes = new Router()
  .add(
    {
      operationId: 'getKeys',
      method: 'get',
      path: '/v1/keys',
      summary: 'Read the public keys',
      responses: { 200: 'Object' },
    },
    async (context, { services }) => context.json(await publicKeys(services)),
  )
  .add(
    {
      operationId: 'rotateKey',
      method: 'post',
      path: '/v1/keys/rotate',
      summary: 'Rotate a signing key',
      middleware: [requireOwner],
      headers: idempotencyHeader,
      body: jsonBody('Rotation', rotation, { isOptional: true }),
      responses: { 200: 'Object' },
    },
    async (context, { services, headers, readBody }) => {
      const details = await readBody();
      const { caller } = context.var;
      const idempotencyId = idempotencyIdOf(context, headers, details);
      const work = (): Promise<void> => rotate(services, caller, details);
      await (idempotencyId ? services.ledger.apiCalls.once(caller.tenant, idempotencyId, work) : work());
      return context.json(await publicKeys(services));
    },
  );
