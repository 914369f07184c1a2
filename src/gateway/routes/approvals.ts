import { z } from 'zod';
import type { ApprovalListing, Linked } from '../../shared/approval.js';
import { approvalLink } from '../../shared/console-links.js';
import { requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import type { ApiContext } from '../context.js';
import { approve, deny, lift, mayApproveOwn } from '../decide-approval.js';
import { listFilter, wait, waitOf } from '../parameters.js';
import { Router } from '../router.js';

const decision = jsonBody(
  'Decision',
  z.strictObject({ reason: z.string().max(2000).optional(), via: z.literal('elicitation').optional() }),
  { isOptional: true },
);

function linked<Shape extends ApprovalListing>(context: ApiContext, approval: Shape): Linked<Shape> {
  const { services, caller } = context.var;
  const url = approvalLink(services.url, caller.tenant, approval.approvalId);
  return { ...approval, url, mayApproveOwn: mayApproveOwn(services, caller) };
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
        operationId: z.string().optional().describe('Only the approvals of this operation'),
      },
      responses: { 200: 'Approvals' },
    },
    async (context, { services: { ledger }, query }) => {
      const approvals = await ledger.approvals.list(context.var.caller.tenant, query);
      return context.json({ approvals: approvals.map((approval) => linked(context, approval)) });
    },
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
      const { tenant } = context.var.caller;
      await ledger.approvals.awaitDecision(tenant, params.id, waitOf(context, query));
      return context.json(linked(context, await ledger.approvals.named(tenant, params.id)));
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
    async (context, { services, params, readBody }) =>
      context.json(linked(context, await approve(services, context.var.caller, params.id, await readBody()))),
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
    async (context, { services, params, readBody }) =>
      context.json(linked(context, await deny(services, context.var.caller, params.id, await readBody()))),
  )
  .add(
    {
      operationId: 'liftDenial',
      method: 'post',
      path: '/v1/approvals/{id}/lift',
      summary: 'Let an agent ask for a denied call again',
      middleware: [requireRole('approver')],
      responses: { 200: 'Approval' },
    },
    async (context, { services, params }) =>
      context.json(linked(context, await lift(services, context.var.caller, params.id))),
  );
