import { z } from 'zod';
import type { Approval, ApprovalListing } from '../../shared/approval.js';
import { WritError } from '../../shared/errors.js';
import { actorOf, type Caller } from '../../stores/ledger/access/tokens.js';
import { requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import { revokeTicket } from '../cancel.js';
import type { ApiContext } from '../context.js';
import { flag, listFilter, wait, waitOf } from '../parameters.js';
import { Router } from '../router.js';

const decision = jsonBody('Decision', z.strictObject({ reason: z.string().max(2000).optional() }), {
  isOptional: true,
});

/**
 * Why the caller counts as the one who requested the approval, and so may not approve it. Undefined if the
 * caller is someone else.
 */
function whyIsRequester(
  { tokenId, name, ancestors }: Caller,
  { requestedBy, identity }: ApprovalListing,
): string | undefined {
  if (tokenId === requestedBy.tokenId) return 'this token asked for it';
  if (ancestors.includes(requestedBy.tokenId)) return 'this token was made with the one that asked for it';
  return name && [requestedBy.name, identity.subject].includes(name) ? `${name} asked for it` : undefined;
}

const requireApproval = (context: ApiContext, id: string): Promise<Approval> =>
  context.var.services.ledger.approvals.named(context.var.caller.tenant, id);

/** Records a decision. Repeating the same decision changes nothing, so the call is safe to retry. */
async function decide(
  context: ApiContext,
  approval: Approval,
  state: 'approved' | 'denied',
  { reason }: { reason?: string },
): Promise<Approval> {
  const { services } = context.var;
  const { approvals } = services.ledger;
  const by = actorOf(context.var.caller);
  if (state === 'denied') await approvals.decide(approval, ['pending', 'approved'], state, { by, reason });
  else
    await approvals.decide(approval, ['pending'], state, {
      by,
      reason,
      holdsForMs: services.approvals.expireAfterMs,
    });
  const decided = await requireApproval(context, approval.approvalId);
  if (decided.state === state) return decided;
  throw new WritError(
    'not_approvable',
    `Approval ${approval.approvalId} is ${decided.state}, and cannot be ${state} now. Send its request again for a new approval.`,
  );
}

export const approvalRoutes = new Router()
  .add(
    {
      operationId: 'listApprovals',
      method: 'get',
      path: '/v1/approvals',
      summary: 'List approvals',
      query: {
        ...listFilter,
        unused: flag('List only pending or approved requests whose operation has not been admitted'),
      },
      responses: { 200: 'Approvals' },
    },
    async (context, { services: { ledger }, query }) =>
      context.json({ approvals: await ledger.approvals.list(context.var.caller.tenant, query) }),
  )
  .add(
    {
      operationId: 'getApproval',
      method: 'get',
      path: '/v1/approvals/{id}',
      summary: 'Read an approval, with its request',
      query: { wait: wait('0') },
      responses: { 200: 'Approval' },
    },
    async (context, { services: { ledger }, params, query }) => {
      await ledger.approvals.awaitDecision(context.var.caller.tenant, params.id, waitOf(context, query));
      return context.json(await requireApproval(context, params.id));
    },
  )
  .add(
    {
      operationId: 'approve',
      method: 'post',
      path: '/v1/approvals/{id}/approve',
      summary: 'Approve one request',
      middleware: [requireRole('approver')],
      body: decision,
      responses: { 200: 'Approval' },
    },
    async (context, { services, params, readBody }) => {
      const { caller } = context.var;
      const approval = await requireApproval(context, params.id);
      const conflict =
        caller.role === 'owner' && services.approvals.ownerApprovesOwn
          ? undefined
          : whyIsRequester(caller, approval);
      if (conflict)
        throw new WritError(
          'forbidden',
          `Nobody approves their own request, and ${conflict}. Ask another approver.`,
        );
      return context.json(await decide(context, approval, 'approved', await readBody()));
    },
  )
  .add(
    {
      operationId: 'deny',
      method: 'post',
      path: '/v1/approvals/{id}/deny',
      summary: 'Deny a request, or withdraw its approval',
      middleware: [requireRole('approver')],
      body: decision,
      responses: { 200: 'Approval' },
    },
    async (context, { services, params, readBody }) => {
      const approval = await requireApproval(context, params.id);
      const denied = await decide(context, approval, 'denied', await readBody());
      for (const ticketId of await services.ledger.approvals.ticketIdsOf(denied.approvalId))
        await revokeTicket(services, context.var.caller, ticketId);
      return context.json(denied);
    },
  );
