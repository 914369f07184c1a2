import { Hono } from 'hono';
import { z } from 'zod';
import { requireRole } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { queryOf } from '../input.js';

const position = { after: z.coerce.number().int().min(0).default(0), operationId: z.string().optional() };

/** The gateway only hands the log over. Whoever reads it does the verifying. */
export function auditRoutes({ ledger: { audit }, signer }: GatewayDependencies): Hono<Api> {
  return new Hono<Api>()
    .use(requireRole('approver'))
    .get('/', async (context) => {
      const { after, operationId } = queryOf(context, position);
      return context.json(await audit.page(context.var.caller.tenant, after, operationId));
    })
    .get('/head', async (context) => {
      const { tenant } = context.var.caller;
      return context.json({
        tenant,
        ...(await audit.headOf(tenant)),
        checkpoint: await audit.lastCheckpoint(tenant),
      });
    })
    .post('/checkpoint', async (context) =>
      context.json(await signer.checkpoint(audit, context.var.caller.tenant)),
    );
}
