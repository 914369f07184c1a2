import { Hono } from 'hono';
import { WritError } from '../shared/errors.js';
import { authenticate, requireOwner } from './auth.js';
import type { Api, GatewayDependencies } from './context.js';
import { problem } from './problems.js';
import { artifactRoutes } from './routes/artifacts.js';
import { environmentRoutes } from './routes/environments.js';
import { operationRoutes } from './routes/operations.js';
import { recoveryRoutes } from './routes/recovery.js';
import { secretRoutes } from './routes/secrets.js';
import { ticketRoutes } from './routes/tickets.js';
import { tokenRoutes } from './routes/tokens.js';

/** The HTTP API. It authenticates callers, starts workflows and reads the stores; it admits nothing. */
export function createGateway(deps: GatewayDependencies): Hono<Api> {
  return new Hono<Api>()
    .get('/healthz', (context) => context.json(deps.health))
    .use('/v1/*', authenticate(deps.ledger.tokens))
    .get('/v1/whoami', (context) => context.json({ ...context.var.caller, tokenId: undefined }))
    .get('/v1/capabilities', (context) => context.json({ capabilities: deps.capabilities }))
    .post('/v1/sweep', requireOwner, async (context) => context.json(await deps.engine.sweep()))
    .route('/v1/tickets', ticketRoutes(deps))
    .route('/v1/operations', operationRoutes(deps))
    .route('/v1/operations', recoveryRoutes(deps))
    .route('/v1', environmentRoutes(deps))
    .route('/v1/artifacts', artifactRoutes(deps))
    .route('/v1/secrets', secretRoutes(deps))
    .route('/v1/tokens', tokenRoutes(deps))
    .notFound(() =>
      problem({ code: 'not_found', message: 'There is no such route. docs/http-api.md lists them.' }),
    )
    .onError((error) => {
      if (error instanceof WritError) return problem(error.failure);
      deps.reportError(error);
      return problem({
        code: 'internal',
        message: "Writ failed unexpectedly. The worker's log has the cause.",
      });
    });
}
