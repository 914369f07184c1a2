import { type QueueListing, quotaOf } from '../../shared/placement.js';
import { requireOwner } from '../auth.js';
import { flag } from '../parameters.js';
import { Router } from '../router.js';

export const queueRoutes = new Router().add(
  {
    operationId: 'listQueues',
    method: 'get',
    path: '/v1/queues',
    summary: "Count a tenant's running and queued operations, beside its quota",
    query: { allTenants: flag("Include every tenant that has work, which needs the owner's token") },
    responses: { 200: 'Object' },
  },
  async (context, { services: { ledger, quotas }, query: { allTenants } }) => {
    if (allTenants) await requireOwner(context, async () => {});
    const loads = await ledger.queue.loadByTenant();
    const tenants = new Set([context.var.caller.tenant, ...(allTenants ? loads.keys() : [])]);
    const queues = [...tenants].map(
      (tenant): QueueListing => ({
        tenant,
        running: 0,
        queued: 0,
        ...loads.get(tenant),
        quota: quotaOf(quotas, tenant),
      }),
    );
    return context.json({ queues });
  },
);
