import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { logFailure } from '../../shared/background-failure.js';
import { WritError } from '../../shared/errors.js';
import { exportParts } from '../../shared/tenant-data.js';
import { recordInAudit, requireOwner, requireRole } from '../auth.js';
import type { RunningPurge } from '../context.js';
import { wait, waitOf } from '../parameters.js';
import { assertNoUnknownOperations, purge } from '../purge.js';
import { Router } from '../router.js';

/** Exporting a tenant's data, and deleting it. */
export const tenantDataRoutes = new Router()
  .add(
    {
      operationId: 'exportPart',
      method: 'get',
      path: '/v1/export/{part}',
      summary: "Read a page of the tenant's export",
      middleware: [requireRole('admin')],
      params: { part: z.enum(exportParts).describe('The part') },
      query: { after: z.string().optional().describe('The `next` value of the previous page') },
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger, secrets }, params: { part }, query: { after } }) => {
      const { tenant } = context.var.caller;
      if (!after) await recordInAudit(context, { event: 'tenant.exported', details: { part } });
      return context.json(
        part === 'secrets'
          ? { items: await secrets.list(tenant) }
          : await ledger.exporter.page(tenant, part, after),
      );
    },
  )
  .add(
    {
      operationId: 'beginPurge',
      method: 'post',
      path: '/v1/purge',
      summary: 'Start deleting all data of the tenant',
      middleware: [requireOwner],
      responses: { 202: 'Object' },
    },
    async (context, { services }) => {
      const { ledger, runningPurges } = services;
      const { caller } = context.var;
      const { tenant } = caller;
      if (context.req.header('Writ-Tenant') === undefined)
        throw new WritError(
          'invalid_request',
          'A purge has no default tenant. Name one in the header Writ-Tenant.',
        );
      await assertNoUnknownOperations(ledger, tenant);
      await ledger.purges.begin(tenant);
      if (!runningPurges.has(tenant) || runningPurges.get(tenant)?.error) {
        const running: RunningPurge = { progress: 'Starting', ended: Promise.resolve() };
        runningPurges.set(tenant, running);
        running.ended = purge(services, caller, (progress) => Object.assign(running, { progress })).then(
          () => void runningPurges.delete(tenant),
          (error) => {
            logFailure(`The purge of tenant ${tenant}`)(error);
            running.error = error;
          },
        );
      }
      return context.json({ progress: runningPurges.get(tenant)?.progress }, 202);
    },
  )
  .add(
    {
      operationId: 'getPurge',
      method: 'get',
      path: '/v1/purge',
      summary: 'Follow the purge, and get its signed list',
      middleware: [requireOwner],
      query: { wait: wait('0') },
      responses: { 200: 'Object', 202: 'Object' },
    },
    async (context, { services: { ledger, runningPurges }, query }) => {
      const { tenant } = context.var.caller;
      const running = runningPurges.get(tenant);
      await Promise.race([
        running?.ended,
        sleep(waitOf(context, query).timeoutMs, undefined, { ref: false }),
      ]);
      if (running?.error) throw running.error;
      if (runningPurges.has(tenant)) return context.json({ progress: running?.progress }, 202);
      const list = await ledger.purges.lastList(tenant);
      if (list) return context.json({ list });
      await ledger.purges.assertOpen(tenant);
      throw new WritError('not_found', `Tenant ${tenant} was never purged. Check the tenant.`);
    },
  );
