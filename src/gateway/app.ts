import { Hono } from 'hono';
import { WritError } from '../shared/errors.js';
import type { Ballast } from '../stores/ballast.js';
import { authenticate, requireOwner } from './auth.js';
import type { Api, GatewayDependencies } from './context.js';
import { Intake } from './intake.js';
import { makeRoomToFree } from './make-room.js';
import { problem } from './problems.js';
import { approvalRoutes } from './routes/approvals.js';
import { artifactRoutes } from './routes/artifacts.js';
import { auditRoutes } from './routes/audit.js';
import { environmentRoutes } from './routes/environments.js';
import { healthRoutes } from './routes/health.js';
import { hostRoutes } from './routes/hosts.js';
import { keyRoutes } from './routes/keys.js';
import { operationRoutes } from './routes/operations.js';
import { profileRoutes } from './routes/profiles.js';
import { recoveryRoutes } from './routes/recovery.js';
import { reportRoutes } from './routes/report.js';
import { secretRoutes } from './routes/secrets.js';
import { tenantDataRoutes } from './routes/tenant-data.js';
import { ticketRoutes } from './routes/tickets.js';
import { tokenRoutes } from './routes/tokens.js';

/** The HTTP API. It authenticates callers, starts workflows and reads the stores; it admits nothing. */
export function createGateway(deps: GatewayDependencies & { ballast: Ballast }): Hono<Api> {
  const intake = new Intake(deps);
  return new Hono<Api>()
    .route('/', healthRoutes(deps))
    .use('/v1/*', authenticate(deps.ledger.tokens))
    .use('/v1/*', makeRoomToFree(deps.ballast))
    .get('/v1/whoami', (context) => context.json({ ...context.var.caller, ancestors: undefined }))
    .get('/v1/capabilities', (context) => context.json({ capabilities: deps.capabilities }))
    .post('/v1/sweep', requireOwner, async (context) => context.json(await deps.engine.sweep()))
    .route('/v1/tickets', ticketRoutes(deps, intake))
    .route('/v1/operations', operationRoutes(deps, intake))
    .route('/v1/operations', recoveryRoutes(deps))
    .route('/v1', environmentRoutes(deps))
    .route('/v1/artifacts', artifactRoutes(deps))
    .route('/v1/secrets', secretRoutes(deps))
    .route('/v1/profiles', profileRoutes(deps))
    .route('/v1/tokens', tokenRoutes(deps))
    .route('/v1/approvals', approvalRoutes(deps))
    .route('/v1/audit', auditRoutes(deps))
    .route('/v1/keys', keyRoutes(deps))
    .route('/v1/report', reportRoutes(deps))
    .route('/v1/hosts', hostRoutes(deps))
    .route('/v1', tenantDataRoutes(deps))
    .notFound(() =>
      problem({ code: 'not_found', message: 'There is no such route. docs/http-api.md lists them.' }),
    )
    .onError((error) => {
      if (error instanceof WritError) return problem(error.failure);
      deps.reportError(error);
      return problem({
        code: 'internal',
        message: "Writ failed unexpectedly. The gateway's log has the cause.",
      });
    });
}
