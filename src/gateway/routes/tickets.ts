import { z } from 'zod';
import { approvalLink } from '../../shared/console-links.js';
import { DEFAULT_SUBJECT } from '../../shared/defaults.js';
import { parseDuration } from '../../shared/duration.js';
import { identifier } from '../../shared/fields.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import { assertOwnTenant, requireOpenTenant, requireRole } from '../auth.js';
import { jsonBody, requestBody } from '../body.js';
import { revokeTicket } from '../cancel.js';
import { flag } from '../parameters.js';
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
      query: {
        ttl: z.string().default('15m').describe('How long the ticket lasts'),
        sameCall: flag(
          'Use an earlier approval or denial of the same call. The ticket may then be for another operationId',
        ),
      },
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
        services.issueTicket({ sent, request, identity, actor, ttlSeconds }, query.sameCall),
      );
      if ('ticket' in answer) return context.json(answer);
      const { approvalId, operationId, reasons, expiresAt } = answer.approval;
      const url = approvalLink(services.url, tenant, approvalId);
      return context.json({ approvalId, operationId, reasons, expiresAt, url }, 202);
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
