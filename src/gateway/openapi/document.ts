import { STATUS_CODES } from 'node:http';
import { z } from 'zod';
import { jsonSchemaOf } from '../../request/json-schema.js';
import { requestFileShape } from '../../request/request.js';
import { loginState } from '../../shared/profile.js';
import { rulingSchema } from '../../shared/resolution.js';
import { decision, revocation, rotation, secretContent, tokenRequest } from '../bodies.js';
import { answers } from './answers.js';
import { type BodyName, type Content, queryParameters, type RouteDescription, routes } from './routes.js';

const SCHEMAS = '#/components/schemas/';
const text = { type: 'string' };

function contentOf(name: Content): object {
  if (name === 'bytes') return { 'application/octet-stream': {} };
  if (name === 'text') return { 'text/plain': { schema: text } };
  return {
    [name === 'Problem' ? 'application/problem+json' : 'application/json']: {
      schema: { $ref: SCHEMAS + name },
    },
  };
}

const idempotencyKey = {
  name: 'Idempotency-Key',
  in: 'header',
  description: 'A random text. The same call under it again, within a week, does nothing more',
  schema: text,
};

function operationOf(
  operationId: string,
  path: string,
  { summary, body, query = [], takesIdempotencyKey, answers = { 200: 'Object' } }: RouteDescription,
): object {
  const isTenants = path.startsWith('/v1/');
  const refusals = { ...contentOf('Problem'), ...(operationId === 'submit' && contentOf('Observation')) };
  return {
    operationId,
    summary,
    security: isTenants || path === '/metrics' ? undefined : [],
    parameters: [
      ...Array.from(path.matchAll(/\{(\w+)\}/g), ([, name]) => ({
        name,
        in: 'path',
        required: true,
        schema: text,
      })),
      ...query.map((name) => ({ name, in: 'query', description: queryParameters[name], schema: text })),
      ...(takesIdempotencyKey ? [idempotencyKey] : []),
      ...(isTenants ? [{ $ref: '#/components/parameters/Tenant' }] : []),
    ],
    requestBody: body && { required: true, content: contentOf(body) },
    responses: {
      ...Object.fromEntries(
        Object.entries(answers).map(([status, name]) => [
          status,
          { description: STATUS_CODES[status], content: contentOf(name) },
        ]),
      ),
      default: { description: 'It was refused, or failed', content: refusals },
    },
  };
}

export function openApiDocument(): object {
  const bodies: Record<BodyName, z.ZodType> = {
    Request: requestFileShape(),
    Revocation: revocation,
    Ruling: rulingSchema,
    TokenOrder: tokenRequest,
    Rotation: rotation,
    Secret: secretContent,
    LoginState: loginState,
    Decision: decision,
  };
  const named = { ...bodies, ...answers };
  const { $defs } = jsonSchemaOf(z.object(named), named);
  const paths: Record<string, object> = {};
  for (const [operationId, [route, description]] of Object.entries(routes)) {
    const [method = '', path = ''] = route.split(' ');
    paths[path] = { ...paths[path], [method.toLowerCase()]: operationOf(operationId, path, description) };
  }
  return {
    openapi: '3.1.0',
    info: { title: 'Writ', version: '1' },
    security: [{ token: [] }],
    paths,
    components: {
      securitySchemes: { token: { type: 'http', scheme: 'bearer' } },
      parameters: {
        Tenant: {
          name: 'Writ-Tenant',
          in: 'header',
          description: "The tenant that the owner's token acts for",
          schema: text,
        },
      },
      schemas: JSON.parse(JSON.stringify($defs).replaceAll('#/$defs/', SCHEMAS)),
    },
  };
}
