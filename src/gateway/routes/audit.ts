import { z } from 'zod';
import { requireRole } from '../auth.js';
import { position } from '../parameters.js';
import { Router } from '../router.js';

/** The gateway serves the audit log without verifying it. Readers verify it themselves. */
export const auditRoutes = new Router()
  .guard('/v1/audit', requireRole('approver'))
  .add(
    {
      operationId: 'readAudit',
      method: 'get',
      path: '/v1/audit',
      summary: 'Read a page of the audit log',
      query: {
        after: position('The `next` value of the previous page'),
        operationId: z.string().optional().describe('Only the entries of this operation'),
      },
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger }, query }) =>
      context.json(await ledger.audit.page(context.var.caller.tenant, query.after, query.operationId)),
  )
  .add(
    {
      operationId: 'getAuditHead',
      method: 'get',
      path: '/v1/audit/head',
      summary: 'Read the head of the audit log',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger } }) => {
      const { tenant } = context.var.caller;
      return context.json({
        tenant,
        ...(await ledger.audit.headOf(tenant)),
        checkpoint: await ledger.audit.lastCheckpoint(tenant),
      });
    },
  )
  .add(
    {
      operationId: 'checkpoint',
      method: 'post',
      path: '/v1/audit/checkpoint',
      summary: 'Sign the head of the audit log',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger, signer } }) =>
      context.json(await signer.checkpoint(ledger.audit, context.var.caller.tenant)),
  );
