import { Hono } from 'hono';
import { type EnvironmentView, environmentStates } from '../../request/persistent-environment.js';
import { WritError } from '../../shared/errors.js';
import { LIVE, viewOfEnvironment } from '../../stores/ledger/environments/persistent-environment.js';
import { viewOfTemplate } from '../../stores/ledger/environments/templates.js';
import { replayOf } from '../../stores/ledger/operations/replay.js';
import { record, requireRole } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { listFilter, queryOf } from '../input.js';
import { namedOperation } from '../named-operation.js';

/** Reads what lasts. Whatever changes an environment or a template is an operation. */
export function environmentRoutes({ ledger, openTunnel }: GatewayDependencies): Hono<Api> {
  const { environments, operations, templates, volumes } = ledger;
  return new Hono<Api>()
    .get('/environments', async (context) => {
      const { all, limit } = queryOf(context, listFilter);
      const found = await environments.list(
        context.var.caller.tenant,
        all ? [...environmentStates] : [...LIVE, 'paused'],
        limit,
      );
      return context.json({
        environments: found.map((one) => ({ ...viewOfEnvironment(one), manifest: undefined })),
      });
    })
    .get('/environments/:id', async (context) => {
      const environment = await environments.named(context.var.caller.tenant, context.req.param('id'));
      const background = (await operations.withResidents(environment.key)).flatMap(
        ({ operationId, resident }) =>
          resident?.report.running ? [{ operationId, processes: resident.report.processes }] : [],
      );
      return context.json({ ...viewOfEnvironment(environment), background } satisfies EnvironmentView);
    })
    .get('/templates', async (context) =>
      context.json({ templates: (await templates.list(context.var.caller.tenant)).map(viewOfTemplate) }),
    )
    .get('/volumes', async (context) =>
      context.json({ volumes: await volumes.list(context.var.caller.tenant) }),
    )
    .delete('/volumes/:name', requireRole('admin'), async (context) => {
      await volumes.remove(context.var.caller.tenant, context.req.param('name'));
      await record(ledger, context, {
        event: 'volume.removed',
        details: { name: context.req.param('name') },
      });
      return context.json({ removed: true });
    })
    .get('/operations/:id/replay', async (context) =>
      context.json(
        await replayOf(ledger, await namedOperation(operations, context), context.req.query('template')),
      ),
    )
    .post('/operations/:id/tunnel', requireRole('runtime'), async (context) => {
      const { join } = context.env;
      if (!join)
        throw new WritError('invalid_request', 'A tunnel is opened with the method CONNECT. Use that.');
      join(await openTunnel(await namedOperation(operations, context)));
      return context.body(null);
    });
}
