import { setTimeout as sleep } from 'node:timers/promises';
import { Hono } from 'hono';
import { z } from 'zod';
import { logFailure } from '../../shared/background-failure.js';
import { WritError } from '../../shared/errors.js';
import { exportParts } from '../../shared/tenant-data.js';
import { validate } from '../../shared/validate.js';
import { record, requireOwner, requireRole } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { queryOf, waitOf } from '../input.js';
import { assertNoDoubts, purge } from '../purge.js';

interface RunningPurge {
  progress: string;
  ended: Promise<void>;
  error?: unknown;
}

/** Taking a tenant's data out, and away. */
export function tenantDataRoutes(deps: GatewayDependencies): Hono<Api> {
  const { ledger, secrets } = deps;
  /** A purge outlasts any one call. */
  const purges = new Map<string, RunningPurge>();
  return new Hono<Api>()
    .get('/export/:part', requireRole('admin'), async (context) => {
      const { tenant } = context.var.caller;
      const part = validate(z.enum(exportParts), context.req.param('part'), 'invalid_request', 'The part');
      const { after } = queryOf(context, { after: z.string().optional() });
      if (!after) await record(ledger, context, { event: 'tenant.exported', details: { part } });
      return context.json(
        part === 'secrets'
          ? { items: await secrets.list(tenant) }
          : await ledger.exporter.page(tenant, part, after),
      );
    })
    .post('/purge', requireOwner, async (context) => {
      const { caller } = context.var;
      const { tenant } = caller;
      if (context.req.header('Writ-Tenant') === undefined)
        throw new WritError(
          'invalid_request',
          'A purge has no default tenant. Name one in the header Writ-Tenant.',
        );
      await assertNoDoubts(ledger, tenant);
      await ledger.purges.begin(tenant);
      if (!purges.has(tenant) || purges.get(tenant)?.error) {
        const running: RunningPurge = { progress: 'Starting', ended: Promise.resolve() };
        purges.set(tenant, running);
        running.ended = purge(deps, caller, (progress) => Object.assign(running, { progress })).then(
          () => void purges.delete(tenant),
          (error) => {
            logFailure(`The purge of tenant ${tenant}`)(error);
            running.error = error;
          },
        );
      }
      return context.json({ progress: purges.get(tenant)?.progress }, 202);
    })
    .get('/purge', requireOwner, async (context) => {
      const { tenant } = context.var.caller;
      const running = purges.get(tenant);
      await Promise.race([running?.ended, sleep(waitOf(context).timeoutMs, undefined, { ref: false })]);
      if (running?.error) throw running.error;
      if (purges.has(tenant)) return context.json({ progress: running?.progress }, 202);
      const list = await ledger.purges.lastList(tenant);
      if (list) return context.json({ list });
      await ledger.purges.assertOpen(tenant);
      throw new WritError('not_found', `Tenant ${tenant} was never purged. Check the tenant.`);
    });
}
