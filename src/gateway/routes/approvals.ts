import { Hono } from 'hono';
import { z } from 'zod';
import type { Approval, ApprovalListing } from '../../shared/approval.js';
import { WritError } from '../../shared/errors.js';
import { validate } from '../../shared/validate.js';
import { actorOf, type Caller } from '../../stores/ledger/access/tokens.js';
import { requireRole } from '../auth.js';
import { decision } from '../bodies.js';
import type { Api, ApiContext, GatewayDependencies } from '../context.js';
import { jsonBody, listFilter, queryOf, waitOf } from '../input.js';
import { revokeTicket } from '../stopping.js';

/** Why this caller counts as the one who asked. */
function kinshipOf(
  { tokenId, name, ancestors }: Caller,
  { requestedBy, identity }: ApprovalListing,
): string | undefined {
  if (tokenId === requestedBy.tokenId) return 'this token asked for it';
  if (ancestors.includes(requestedBy.tokenId)) return 'this token was made with the one that asked for it';
  return name && [requestedBy.name, identity.subject].includes(name) ? `${name} asked for it` : undefined;
}

export function approvalRoutes(deps: GatewayDependencies): Hono<Api> {
  const { approvals } = deps.ledger;
  const named = (context: ApiContext): Promise<Approval> =>
    approvals.named(context.var.caller.tenant, context.req.param('id') ?? '');

  /** Saying the same again changes nothing, so that a call can be repeated. */
  const decide = async (
    context: ApiContext,
    approval: Approval,
    state: 'approved' | 'denied',
  ): Promise<Approval> => {
    const { reason } = validate(
      decision,
      await jsonBody(context, { ifEmpty: {} }),
      'invalid_request',
      'The body',
    );
    const by = actorOf(context.var.caller);
    if (state === 'denied') await approvals.decide(approval, ['pending', 'approved'], state, { by, reason });
    else
      await approvals.decide(approval, ['pending'], state, {
        by,
        reason,
        holdsForMs: deps.approvals.expireAfterMs,
      });
    const decided = await named(context);
    if (decided.state === state) return decided;
    throw new WritError(
      'not_approvable',
      `Approval ${approval.approvalId} is ${decided.state}, and cannot be ${state} now. Its request has to ask anew.`,
    );
  };

  return new Hono<Api>()
    .get('/', async (context) =>
      context.json({
        approvals: await approvals.list(
          context.var.caller.tenant,
          queryOf(context, { ...listFilter, unused: z.stringbool().default(false) }),
        ),
      }),
    )
    .get('/:id', async (context) => {
      await approvals.awaitDecision(context.var.caller.tenant, context.req.param('id'), waitOf(context));
      return context.json(await named(context));
    })
    .post('/:id/approve', requireRole('approver'), async (context) => {
      const { caller } = context.var;
      const approval = await named(context);
      const kinship =
        caller.role === 'owner' && deps.approvals.ownerApprovesOwn ? undefined : kinshipOf(caller, approval);
      if (kinship)
        throw new WritError(
          'forbidden',
          `Nobody approves their own request, and ${kinship}. Ask another approver.`,
        );
      return context.json(await decide(context, approval, 'approved'));
    })
    .post('/:id/deny', requireRole('approver'), async (context) => {
      const denied = await decide(context, await named(context), 'denied');
      for (const ticketId of await approvals.ticketIdsOf(denied.approvalId))
        await revokeTicket(deps, context.var.caller, ticketId);
      return context.json(denied);
    });
}
