import { Hono } from 'hono';
import { WritError } from '../../shared/errors.js';
import type { HostListing } from '../../shared/placement.js';
import { record, requireOwner } from '../auth.js';
import type { Api, ApiContext, GatewayDependencies } from '../context.js';

export function hostRoutes({ ledger }: GatewayDependencies): Hono<Api> {
  const { hosts } = ledger;
  const named = (context: ApiContext): Promise<HostListing> => hosts.named(context.req.param('id') ?? '');

  const setDraining = (isDraining: boolean) => async (context: ApiContext) => {
    const host = await named(context);
    await hosts.setDraining(host.id, isDraining);
    await record(ledger, context, {
      event: isDraining ? 'host.drained' : 'host.resumed',
      details: { host: host.id },
    });
    return context.json({ ...host, isDraining });
  };

  return new Hono<Api>()
    .use(requireOwner)
    .get('/', async (context) => context.json({ hosts: await hosts.list() }))
    .post('/:id/drain', setDraining(true))
    .post('/:id/resume', setDraining(false))
    .post('/:id/forget', async (context) => {
      const host = await named(context);
      if (host.state === 'up' || !(await hosts.mark(host, 'gone')))
        throw new WritError(
          'host_in_use',
          `Host ${host.name} still answers. Stop its machine, and wait until it is listed as away.`,
        );
      await record(ledger, context, { event: 'host.forgotten', details: { host: host.id } });
      return context.json({ ...host, state: 'gone' });
    });
}
