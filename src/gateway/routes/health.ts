import { Hono } from 'hono';
import { every } from 'hono/combine';
import { sha256 } from '../../shared/fingerprint.js';
import { now } from '../../stores/ledger/database/tables.js';
import { authenticate, requireOwner } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { readinessCheck } from '../readiness.js';

const PROMETHEUS_TEXT = 'text/plain; version=0.0.4; charset=utf-8';

/** For programs that watch or describe the installation, and act for no tenant. */
export function healthRoutes(deps: GatewayDependencies): Hono<Api> {
  const { ledger, health, metricsToken } = deps;
  const checkReadiness = readinessCheck(deps);
  const startedAt = now();
  const asOwner = every(authenticate(ledger.tokens), requireOwner);
  let scraper: Promise<() => Promise<string>> | undefined;
  let openApi: Promise<object> | undefined;
  return new Hono<Api>()
    .get('/healthz', (context) => context.json(health))
    .get('/readyz', async (context) => {
      const parts = await checkReadiness();
      return context.json(parts, Object.values(parts).every(Boolean) ? 200 : 503);
    })
    .get('/openapi.json', async (context) => {
      openApi ??= import('../openapi/document.js').then(({ openApiDocument }) => openApiDocument());
      return context.json(await openApi);
    })
    .get(
      '/metrics',
      (context, next) =>
        metricsToken && sha256(context.req.header('Authorization') ?? '') === sha256(`Bearer ${metricsToken}`)
          ? next()
          : asOwner(context, next),
      async (context) => {
        scraper ??= import('../metrics.js').then(({ createMetrics }) => createMetrics(ledger, startedAt));
        return context.body(await (await scraper)(), 200, { 'Content-Type': PROMETHEUS_TEXT });
      },
    );
}
