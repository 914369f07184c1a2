import { z } from 'zod';
import { DEFAULT_SUBJECT } from '../../shared/defaults.js';
import { parseDuration } from '../../shared/duration.js';
import { identifier } from '../../shared/fields.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import { assertOwnTenant, requireOpenTenant, requireRole } from '../auth.js';
import { jsonBody, requestBody } from '../body.js';
import { revokeTicket } from '../cancel.js';
import { Router } from '../router.js';

const revocation = z
  .strictObject({ ticket: z.string().optional(), ticketId: identifier.optional() })
  .refine(({ ticket, ticketId }) => !ticket !== !ticketId, 'needs exactly one of ticket and ticketId');

export const ticketRoutes = new Router()
  .guard('/v1/tickets', requireRole('runtime'))
  .add(
    {
      operationId: 'issueTicket',
      method: 'post',
      path: '/v1/tickets',
      summary: 'Get a ticket for a request that has its operationId',
      middleware: [requireOpenTenant],
      query: { ttl: z.string().default('15m').describe('How long the ticket lasts') },
      body: requestBody,
      responses: { 200: 'Ticket', 202: 'PendingApproval' },
    },
    async (context, { services, query, readBody }) => {
      const { tenant } = context.var.caller;
      const ttlSeconds = Math.ceil(parseDuration(query.ttl, 'ttl') / 1000);
      const { sent: body, request } = await readBody();
      const { authorizationTicket, ...sent } = body;
      assertOwnTenant(tenant, request.identity.tenant);
      const identity = { subject: DEFAULT_SUBJECT, ...request.identity, tenant };
      const actor = actorOf(context.var.caller);
      const answer = await services.throttle.run(tenant, request, () =>
        services.issueTicket({ sent, request, identity, actor, ttlSeconds }),
      );
      if ('ticket' in answer) return context.json(answer);
      const { approvalId, reasons, expiresAt } = answer.approval;
      return context.json({ approvalId, reasons, expiresAt }, 202);
    },
  )
  .add(
    {
      operationId: 'revokeTicket',
      method: 'post',
      path: '/v1/tickets/revoke',
      summary: 'Revoke a ticket, and cancel its operation',
      body: jsonBody('Revocation', revocation),
      responses: { 200: 'Object' },
    },
    async (context, { services, readBody }) => {
      const { tenant } = context.var.caller;
      const { ticket, ticketId } = await readBody();
      const claims = ticketId ? { jti: ticketId, tenant } : await services.authenticateTicket(ticket);
      assertOwnTenant(tenant, claims.tenant);
      const cancelled = await revokeTicket(services, context.var.caller, claims.jti);
      return context.json({
        ticketId: claims.jti,
        revoked: true,
        cancelled: cancelled.map(({ operationId }) => operationId),
      });
    },
  );
