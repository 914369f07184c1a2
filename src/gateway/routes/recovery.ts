import { Hono } from 'hono';
import { parseRuling } from '../../shared/resolution.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import { now } from '../../stores/ledger/database/tables.js';
import { compensationOf } from '../../stores/ledger/operations/compensation.js';
import { isHandedOver } from '../../stores/ledger/operations/operation.js';
import { requireRole } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { jsonBody, waitOf } from '../input.js';
import { namedOperation, outcomeOf } from '../named-operation.js';

/** What can be done about an operation after its action. */
export function recoveryRoutes({ ledger: { operations, doubts }, engine }: GatewayDependencies): Hono<Api> {
  return new Hono<Api>()
    .post('/:id/reconcile', async (context) => {
      const wait = waitOf(context, '30s');
      const askedAt = now();
      const operation = await namedOperation(operations, context);
      if (!operation.releasedAt && (isHandedOver(operation) || !(await engine.isOpen(operation.workflowId))))
        await engine.reconcile(operation);
      return context.json(await outcomeOf(operations, operation.key, wait, askedAt));
    })
    .post('/:id/resolve', requireRole('approver'), async (context) => {
      const wait = waitOf(context, '30s');
      const ruling = parseRuling(await jsonBody(context));
      const operation = await namedOperation(operations, context);
      const actor = actorOf(context.var.caller);
      await doubts.resolve(operation, ruling, actor.name ?? ruling.by ?? actor.role, actor);
      if (!operation.finishedAt) await engine.reconcile(operation);
      return context.json(await outcomeOf(operations, operation.key, wait));
    })
    .get('/:id/compensation', async (context) =>
      context.json(await compensationOf(operations, await namedOperation(operations, context))),
    );
}
