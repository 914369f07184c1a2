import { requireOwner } from '../auth.js';
import { Router } from '../router.js';

export const installationRoutes = new Router()
  .add(
    {
      operationId: 'whoami',
      method: 'get',
      path: '/v1/whoami',
      summary: "Read the token's tenant and role",
      responses: { 200: 'Object' },
    },
    (context) => context.json({ ...context.var.caller, ancestors: undefined }),
  )
  .add(
    {
      operationId: 'listCapabilities',
      method: 'get',
      path: '/v1/capabilities',
      summary: "List the operator's capabilities",
      responses: { 200: 'Capabilities' },
    },
    (context, { services }) => context.json({ capabilities: services.capabilities }),
  )
  .add(
    {
      operationId: 'sweep',
      method: 'post',
      path: '/v1/sweep',
      summary: 'Run the sweep now',
      middleware: [requireOwner],
      responses: { 200: 'Object' },
    },
    async (context, { services }) => context.json(await services.engine.sweep()),
  );
