import { Hono } from 'hono';
import pLimit from 'p-limit';
import type { z } from 'zod';
import { validate } from '../../shared/validate.js';
import { actorOf, type Caller } from '../../stores/ledger/tokens.js';
import { requireOwner } from '../auth.js';
import { rotation } from '../bodies.js';
import type { Api, GatewayDependencies } from '../context.js';
import { callIdOf, jsonBody } from '../input.js';
import { revokeTicket } from '../stopping.js';

export function keyRoutes(deps: GatewayDependencies): Hono<Api> {
  const { ledger, notary, ticketNames } = deps;
  const publicKeys = async (): Promise<object> => ({
    ...ticketNames,
    keys: (await ledger.ticketKeys.list()).map(({ kid, x, retiredAt }) => ({
      kty: 'OKP',
      crv: 'Ed25519',
      kid,
      x,
      retiredAt: retiredAt ?? undefined,
    })),
    auditKeys: notary.publicPem,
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
    if (details.key === 'audit') notary.rotate();
    else await ledger.ticketKeys.retireAll(details);
    if (details.revoke) await revokeRunning(caller);
    await deps.renewTicketKey();
    for (const tenant of new Set([caller.tenant, ...(await ledger.audit.tenants())]))
      await ledger.audit.append(tenant, { event: 'key.rotated', actor: actorOf(caller), details });
  };
  const oneAtATime = pLimit(1);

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
      const callId = callIdOf(context, details);
      // A retry may come while the first try is still at work.
      await oneAtATime(async () => {
        if (callId && (await ledger.apiCalls.isDone(caller.tenant, callId))) return;
        await rotate(caller, details);
        // Marked last: a crash may then rotate twice, but never reports a rotation that did not happen.
        if (callId) await ledger.apiCalls.markDone(caller.tenant, callId);
      });
      return context.json(await publicKeys());
    });
}
