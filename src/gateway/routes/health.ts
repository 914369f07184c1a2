import type { MiddlewareHandler } from 'hono';
import { every } from 'hono/combine';
import { sha256 } from '../../shared/fingerprint.js';
import { authenticate, requireOwner } from '../auth.js';
import type { Api } from '../context.js';
import { Router } from '../router.js';

const PROMETHEUS_TEXT = 'text/plain; version=0.0.4; charset=utf-8';

const authenticateOwner = every(authenticate, requireOwner);

const requireOwnerOrMetricsToken: MiddlewareHandler<Api> = (context, next) => {
  const { metricsToken } = context.var.services;
  const given = context.req.header('Authorization');
  return metricsToken && given && sha256(given) === sha256(`Bearer ${metricsToken}`)
    ? next()
    : authenticateOwner(context, next);
};

/** Routes for monitoring and discovery. They belong to no tenant. */
export const healthRoutes = new Router()
  .add(
    {
      operationId: 'getMetrics',
      method: 'get',
      path: '/metrics',
      summary: "Prometheus metrics, for the owner's token or telemetry.metricsToken",
      needsToken: true,
      middleware: [requireOwnerOrMetricsToken],
      responses: { 200: 'text' },
    },
    async (context, { services }) =>
      context.body(await services.scrapeMetrics(), 200, { 'Content-Type': PROMETHEUS_TEXT }),
  )
  .add(
    {
      operationId: 'isAlive',
      method: 'get',
      path: '/healthz',
      summary: 'Whether this process answers',
      responses: { 200: 'Object' },
    },
    (context, { services }) => context.json(services.health),
  )
  .add(
    {
      operationId: 'isReady',
      method: 'get',
      path: '/readyz',
      summary: 'Whether the ledger, the artifact store, Temporal and a host work',
      responses: { 200: 'Object', 503: 'Object' },
    },
    async (context, { services }) => {
      const parts = await services.checkReadiness();
      return context.json(parts, Object.values(parts).every(Boolean) ? 200 : 503);
    },
  )
  .add(
    {
      operationId: 'getOpenApi',
      method: 'get',
      path: '/openapi.json',
      summary: 'This document',
      responses: { 200: 'Object' },
    },
    (context, { services }) => context.json(services.openApiDocument()),
  );
