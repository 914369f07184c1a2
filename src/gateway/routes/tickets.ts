import { Hono } from 'hono';
import { parseRequestWithinTime } from '../../request/parse-within-time.js';
import { DEFAULT_SUBJECT } from '../../shared/defaults.js';
import { parseDuration } from '../../shared/duration.js';
import type { JsonObject } from '../../shared/json.js';
import { validate } from '../../shared/validate.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import { assertOwnTenant, requireOpenTenant, requireRole } from '../auth.js';
import { revocation } from '../bodies.js';
import type { Api, GatewayDependencies } from '../context.js';
import { jsonBody } from '../input.js';
import type { Intake } from '../intake.js';
import { revokeTicket } from '../stopping.js';

export function ticketRoutes(deps: GatewayDependencies, intake: Intake): Hono<Api> {
  const { ledger, issueTicket, authenticateTicket } = deps;
  return new Hono<Api>()
    .use(requireRole('runtime'))
    .post('/', requireOpenTenant(ledger), async (context) => {
      const { tenant } = context.var.caller;
      const ttlSeconds = Math.ceil(parseDuration(context.req.query('ttl') ?? '15m', 'ttl') / 1000);
      const body = await jsonBody(context);
      const request = await parseRequestWithinTime({ owner: tenant }, body);
      const { authorizationTicket, ...sent } = body as JsonObject;
      assertOwnTenant(tenant, request.identity.tenant);
      const identity = { subject: DEFAULT_SUBJECT, ...request.identity, tenant };
      const actor = actorOf(context.var.caller);
      const answer = await intake.inTurn(tenant, request, () =>
        issueTicket({ sent, request, identity, actor, ttlSeconds }),
      );
      if ('ticket' in answer) return context.json(answer);
      const { approvalId, reasons, expiresAt } = answer.approval;
      return context.json({ approvalId, reasons, expiresAt }, 202);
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
      const cancelled = await revokeTicket(deps, context.var.caller, claims.jti);
      return context.json({
        ticketId: claims.jti,
        revoked: true,
        cancelled: cancelled.map(({ operationId }) => operationId),
      });
    });
}
