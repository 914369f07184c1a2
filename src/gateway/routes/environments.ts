import { z } from 'zod';
import { widenedNetwork } from '../../request/network-widening.js';
import { type EnvironmentView, environmentStates } from '../../request/persistent-environment.js';
import { WritError } from '../../shared/errors.js';
import { LIVE, viewOfEnvironment } from '../../stores/ledger/environments/persistent-environment.js';
import { viewOfTemplate } from '../../stores/ledger/environments/templates.js';
import { replayOf } from '../../stores/ledger/operations/replay.js';
import { FINISHED, isIn } from '../../stores/ledger/operations/states.js';
import { isAdmin, recordInAudit, requireRole } from '../auth.js';
import { requireOperation } from '../operation-lookup.js';
import { listFilter } from '../parameters.js';
import { Router } from '../router.js';

/** Environments and templates are only read here. They are changed by submitting an operation. */
export const environmentRoutes = new Router()
  .add(
    {
      operationId: 'listEnvironments',
      method: 'get',
      path: '/v1/environments',
      summary: 'List persistent environments',
      query: listFilter,
      responses: { 200: 'Environments' },
    },
    async (context, { services: { ledger }, query }) => {
      const found = await ledger.environments.list(
        context.var.caller.tenant,
        query.all ? [...environmentStates] : [...LIVE, 'paused'],
        query.limit,
      );
      return context.json({
        environments: found
          .filter(({ spec }) => !spec.server || isAdmin(context))
          .map((one) => ({ ...viewOfEnvironment(one), manifest: undefined })),
      });
    },
  )
  .add(
    {
      operationId: 'getEnvironment',
      method: 'get',
      path: '/v1/environments/{id}',
      summary: 'Read a persistent environment',
      responses: { 200: 'LastingEnvironment' },
    },
    async (context, { services: { ledger }, params }) => {
      const environment = await ledger.environments.named(context.var.caller.tenant, params.id);
      // The view has the URI of a snapshot, which holds the server's files.
      if (environment.spec.server && !isAdmin(context))
        throw new WritError(
          'forbidden',
          "Only an admin may read the environment of a stdio target's server. Ask one.",
        );
      const background = (await ledger.operations.withBackgroundProcesses(environment.key)).flatMap(
        ({ operationId, backgroundProcess }) =>
          backgroundProcess?.report.running
            ? [
                {
                  operationId,
                  startedBy: backgroundProcess.startedBy,
                  processes: backgroundProcess.report.processes,
                },
              ]
            : [],
      );
      const network = widenedNetwork(
        environment.spec.environment.network,
        await ledger.environments.wideningsOf(environment),
      );
      return context.json({
        ...viewOfEnvironment(environment),
        network,
        background,
      } satisfies EnvironmentView);
    },
  )
  .add(
    {
      operationId: 'listTemplates',
      method: 'get',
      path: '/v1/templates',
      summary: 'List templates',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger } }) =>
      context.json({
        templates: (await ledger.templates.list(context.var.caller.tenant)).map(viewOfTemplate),
      }),
  )
  .add(
    {
      operationId: 'listVolumes',
      method: 'get',
      path: '/v1/volumes',
      summary: 'List volumes',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger } }) =>
      context.json({ volumes: await ledger.volumes.list(context.var.caller.tenant) }),
  )
  .add(
    {
      operationId: 'removeVolume',
      method: 'delete',
      path: '/v1/volumes/{name}',
      summary: 'Remove a volume',
      middleware: [requireRole('admin')],
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger }, params: { name } }) => {
      await ledger.volumes.remove(context.var.caller.tenant, name);
      await recordInAudit(context, { event: 'volume.removed', details: { name } });
      return context.json({ removed: true });
    },
  )
  .add(
    {
      operationId: 'getReplay',
      method: 'get',
      path: '/v1/operations/{id}/replay',
      summary: 'Get a request that replays the operation',
      query: { template: z.string().optional().describe('Replay from this template instead') },
      responses: { 200: 'Request' },
    },
    async (context, { services: { ledger }, params, query }) =>
      context.json(await replayOf(ledger, await requireOperation(context, params.id), query.template)),
  )
  .add(
    {
      operationId: 'openTunnel',
      method: 'post',
      path: '/v1/operations/{id}/tunnel',
      summary: 'Open a tunnel, by the method CONNECT',
      middleware: [requireRole('runtime')],
      // Leave the route out of the OpenAPI document, which cannot describe the CONNECT method.
      hide: true,
      responses: {},
    },
    async (context, { services, params }) => {
      const { pipeTo } = context.env;
      if (!pipeTo)
        throw new WritError('invalid_request', 'A tunnel is opened with the method CONNECT. Use that.');
      const operation = await requireOperation(context, params.id);
      // Whoever types into a running command uses that command's access, so a tenant's token is not enough.
      if (!isIn(operation, FINISHED)) {
        const ticket = context.req.header('Writ-Ticket');
        if (!ticket || (await services.authenticateTicket(ticket)).jti !== operation.ticket.jti)
          throw new WritError(
            'forbidden',
            `Only the caller that started ${params.id} may send it input. Put its ticket in the Writ-Ticket header.`,
          );
      }
      pipeTo(await services.openTunnel(operation));
      return context.body(null);
    },
  );
