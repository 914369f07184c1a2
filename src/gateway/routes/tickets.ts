import { Hono } from 'hono';
import { z } from 'zod';
import { DEFAULT_SUBJECT } from '../../shared/defaults.js';
import { parseDuration } from '../../shared/duration.js';
import { identifier } from '../../shared/fields.js';
import { parseRequest } from '../../shared/request.js';
import { validate } from '../../shared/validate.js';
import { assertOwnTenant, requireRole } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { jsonBody } from '../input.js';

const revocation = z
  .strictObject({ ticket: z.string().optional(), ticketId: identifier.optional() })
  .refine(({ ticket, ticketId }) => !ticket !== !ticketId, 'needs exactly one of ticket and ticketId');

export function ticketRoutes({ ledger, issueTicket, authenticateTicket }: GatewayDependencies): Hono<Api> {
  return new Hono<Api>()
    .use(requireRole('runtime'))
    .post('/', async (context) => {
      const { tenant } = context.var.caller;
      const ttlSeconds = Math.ceil(parseDuration(context.req.query('ttl') ?? '15m', 'ttl') / 1000);
      const sent = (await jsonBody(context)) as object;
      const request = parseRequest(sent);
      assertOwnTenant(tenant, request.identity.tenant);
      const identity = { subject: DEFAULT_SUBJECT, ...request.identity, tenant };
      return context.json({ ticket: await issueTicket({ sent, request, identity, ttlSeconds }) });
    })
    .post('/revoke', async (context) => {
      const { tenant } = context.var.caller;
      const { ticket, ticketId } = validate(
        revocation,
        await jsonBody(context),
        'invalid_request',
        'The body',
      );
      const claims = ticketId ? { jti: ticketId, tenant } : await authenticateTicket(ticket);
      assertOwnTenant(tenant, claims.tenant);
      await ledger.revocations.add(tenant, claims.jti);
      return context.json({ ticketId: claims.jti, revoked: true });
    });
}
