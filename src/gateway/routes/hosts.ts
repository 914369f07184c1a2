import { WritError } from '../../shared/errors.js';
import { recordInAudit, requireOwner } from '../auth.js';
import type { ApiContext } from '../context.js';
import { Router } from '../router.js';

async function setDraining(context: ApiContext, id: string, isDraining: boolean): Promise<Response> {
  const { hosts } = context.var.services.ledger;
  const host = await hosts.named(id);
  await hosts.setDraining(host.id, isDraining);
  await recordInAudit(context, {
    event: isDraining ? 'host.drained' : 'host.resumed',
    details: { host: host.id },
  });
  return context.json({ ...host, isDraining });
}

export const hostRoutes = new Router()
  .guard('/v1/hosts', requireOwner)
  .add(
    {
      operationId: 'listHosts',
      method: 'get',
      path: '/v1/hosts',
      summary: 'List hosts',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger } }) => context.json({ hosts: await ledger.hosts.list() }),
  )
  .add(
    {
      operationId: 'drainHost',
      method: 'post',
      path: '/v1/hosts/{id}/drain',
      summary: 'Stop scheduling new work on a host',
      responses: { 200: 'Object' },
    },
    (context, { params }) => setDraining(context, params.id, true),
  )
  .add(
    {
      operationId: 'resumeHost',
      method: 'post',
      path: '/v1/hosts/{id}/resume',
      summary: 'Resume scheduling work on a host',
      responses: { 200: 'Object' },
    },
    (context, { params }) => setDraining(context, params.id, false),
  )
  .add(
    {
      operationId: 'forgetHost',
      method: 'post',
      path: '/v1/hosts/{id}/forget',
      summary: 'Confirm that an unresponsive host is switched off',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger }, params }) => {
      const host = await ledger.hosts.named(params.id);
      if (host.state === 'up' || !(await ledger.hosts.mark(host, 'gone')))
        throw new WritError(
          'host_in_use',
          `Host ${host.name} still answers. Stop its machine, and wait until it is listed as away.`,
        );
      await recordInAudit(context, { event: 'host.forgotten', details: { host: host.id } });
      return context.json({ ...host, state: 'gone' });
    },
  );
