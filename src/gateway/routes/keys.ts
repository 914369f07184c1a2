import { Hono } from 'hono';
import type { z } from 'zod';
import { validate } from '../../shared/validate.js';
import { actorOf, type Caller } from '../../stores/ledger/access/tokens.js';
import { requireOwner } from '../auth.js';
import { rotation } from '../bodies.js';
import type { Api, GatewayDependencies } from '../context.js';
import { idempotencyIdOf, jsonBody } from '../input.js';
import { revokeTicket } from '../stopping.js';

export function keyRoutes(deps: GatewayDependencies): Hono<Api> {
  const { ledger, signer, ticketNames } = deps;
  const publicKeys = async (): Promise<object> => ({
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

  /** Whoever stole a key may have started any of these. */
  const revokeRunning = async (by: Caller): Promise<void> => {
    const { operations } = ledger;
    for (const { key } of [...(await operations.unreleased()), ...(await operations.withResidents())]) {
      const { tenant, ticket } = await operations.get(key);
      if (ticket.iss === ticketNames.issuer) await revokeTicket(deps, by, ticket.jti, tenant);
    }
  };

  const rotate = async (caller: Caller, details: z.output<typeof rotation>): Promise<void> => {
    if (details.key === 'audit') signer.rotate();
    else await ledger.ticketKeys.retireAll(details);
    if (details.revoke) await revokeRunning(caller);
    await deps.renewTicketKey();
    for (const tenant of new Set([caller.tenant, ...(await ledger.audit.tenants())]))
      await ledger.audit.append(tenant, { event: 'key.rotated', actor: actorOf(caller), details });
  };

  return new Hono<Api>()
    .get('/', async (context) => context.json(await publicKeys()))
    .post('/rotate', requireOwner, async (context) => {
      const details = validate(
        rotation,
        await jsonBody(context, { ifEmpty: {} }),
        'invalid_request',
        'The body',
      );
      const { caller } = context.var;
      const idempotencyId = idempotencyIdOf(context, details);
      const work = (): Promise<void> => rotate(caller, details);
      await (idempotencyId ? ledger.apiCalls.once(caller.tenant, idempotencyId, work) : work());
      return context.json(await publicKeys());
    });
}
