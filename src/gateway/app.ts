import { Hono } from 'hono';
import { WritError } from '../shared/errors.js';
import type { Ballast } from '../stores/ballast.js';
import { now } from '../stores/ledger/database/tables.js';
import { authenticate } from './auth.js';
import type { Api, Services } from './context.js';
import type { GatewayDependencies } from './dependencies.js';
import { openApiDocument } from './openapi.js';
import { problem } from './problems.js';
import { readinessCheck } from './readiness.js';
import { releaseBallastWhenFull } from './release-ballast.js';
import { routers } from './routes/index.js';
import { TenantThrottle } from './tenant-throttle.js';

/**
 * Creates the HTTP API. The gateway authenticates callers, starts workflows and reads the stores. Whether a
 * request may run is decided later, by the workflow's `admit` step.
 */
export function createGateway(deps: GatewayDependencies & { ballast: Ballast }): Hono<Api> {
  const services = servicesOf(deps);
  const app = new Hono<Api>()
    .use((context, next) => {
      context.set('services', services);
      return next();
    })
    .use('/v1/*', authenticate)
    .use('/v1/*', releaseBallastWhenFull(deps.ballast));
  for (const router of routers) app.route('/', router.app);
  return app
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

function servicesOf(deps: GatewayDependencies): Services {
  const startedAt = now();
  let scraper: Promise<() => Promise<string>> | undefined;
  let document: object | undefined;
  return {
    ...deps,
    throttle: new TenantThrottle(deps),
    runningPurges: new Map(),
    checkReadiness: readinessCheck(deps),
    async scrapeMetrics() {
      scraper ??= import('./metrics.js').then(({ createMetrics }) => createMetrics(deps.ledger, startedAt));
      return (await scraper)();
    },
    openApiDocument() {
      document ??= openApiDocument();
      return document;
    },
  };
}
