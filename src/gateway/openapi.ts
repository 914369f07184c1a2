import { OpenAPIHono } from '@hono/zod-openapi';
import { z } from 'zod';
import { jsonSchemaOf } from '../request/json-schema.js';
import { requestFileShape } from '../request/request.js';
import { responseSchemas } from './responses.js';
import { SCHEMAS_PATH } from './router.js';
import { routers } from './routes/index.js';

/** The OpenAPI document, made from the routes' declarations. */
export function openApiDocument(): object {
  const app = new OpenAPIHono();
  for (const router of routers) app.route('/', router.app);
  const registry = app.openAPIRegistry;
  registry.registerComponent('securitySchemes', 'token', { type: 'http', scheme: 'bearer' });
  registry.registerComponent('parameters', 'Tenant', {
    name: 'Writ-Tenant',
    in: 'header',
    description: "The tenant that the owner's token acts for",
    schema: { type: 'string' },
  });
  for (const [name, schema] of Object.entries(namedSchemas()))
    registry.registerComponent('schemas', name, schema);
  return app.getOpenAPI31Document({
    openapi: '3.1.0',
    info: { title: 'Writ', version: '1' },
    security: [{ token: [] }],
  });
}

/**
 * The JSON Schemas of all request and response bodies, by name. They are converted in the same way as for
 * `writ schema request`, so that the two outputs agree.
 */
function namedSchemas(): Record<string, object> {
  const named: Record<string, z.ZodType> = { Request: requestFileShape(), ...responseSchemas };
  for (const { bodySchemas } of routers) Object.assign(named, bodySchemas);
  const { $defs } = jsonSchemaOf(z.object(named), named);
  return JSON.parse(JSON.stringify($defs).replaceAll('#/$defs/', SCHEMAS_PATH));
}
