import { STATUS_CODES } from 'node:http';
import { createRoute, OpenAPIHono, type RouteConfig } from '@hono/zod-openapi';
import type { MiddlewareHandler } from 'hono';
import { z } from 'zod';
import { validate } from '../shared/validate.js';
import type { Body } from './body.js';
import type { Api, ApiContext, Services } from './context.js';
import type { ResponseName } from './responses.js';

type Shape = Record<string, z.ZodType>;
type Parsed<Fields extends Shape> = z.output<z.ZodObject<Fields>>;
type ParamNames<Path> = Path extends `${string}{${infer Name}}${infer Rest}`
  ? Name | ParamNames<Rest>
  : never;

/** A route's declaration. Its validation and its entry in the OpenAPI document both come from this. */
interface Route<
  Path extends string,
  Params extends Shape,
  Query extends Shape,
  Headers extends Shape,
  Content,
> {
  operationId: string;
  method: 'get' | 'post' | 'put' | 'delete';
  /** The path, with parameters in braces, such as /v1/secrets/{name}. */
  path: Path;
  summary: string;
  /** Authorization checks. They run before any input is validated. */
  middleware?: MiddlewareHandler<Api>[];
  /**
   * Schemas for the path parameters that need validation. Error messages call a parameter by its description.
   */
  params?: Params;
  query?: Query;
  headers?: Headers;
  body?: Body<Content>;
  /** The name of the response schema for each status code. */
  responses: Record<number, ResponseName>;
  /** A schema that an error response may have instead of the usual Problem. */
  errorResponse?: ResponseName;
  /** Documents that a route outside /v1 needs a token. The route's own middleware must check the token. */
  needsToken?: true;
  /** Leaves the route out of the OpenAPI document. */
  hide?: true;
}

interface Call<Params, Query, Headers, Content> {
  services: Services;
  params: Params;
  query: Query;
  headers: Headers;
  /**
   * Reads and validates the body. Call it after the handler's other checks, so that a refused request is not
   * parsed.
   */
  readBody(): Promise<Content>;
}

type NoFields = Record<never, z.ZodType>;

export const SCHEMAS_PATH = '#/components/schemas/';

/**
 * A group of related routes. It holds no state, so the OpenAPI document can be built without a running
 * gateway.
 */
export class Router {
  readonly app = new OpenAPIHono<Api>();
  /** The schemas of the routes' bodies, by their names in the OpenAPI document. */
  readonly bodySchemas: Shape = {};

  /** Runs `middleware` for every path at or below `prefix`, including paths that have no route. */
  guard(prefix: string, middleware: MiddlewareHandler<Api>): this {
    this.app.use(`${prefix}/*`, middleware);
    return this;
  }

  add<
    Path extends string,
    Params extends Shape = NoFields,
    Query extends Shape = NoFields,
    Headers extends Shape = NoFields,
    Content = never,
  >(
    route: Route<Path, Params, Query, Headers, Content>,
    handle: (
      context: ApiContext,
      call: Call<Record<ParamNames<Path>, string> & Parsed<Params>, Parsed<Query>, Parsed<Headers>, Content>,
    ) => Response | Promise<Response>,
  ): this {
    const { body } = route;
    if (body?.schema) this.bodySchemas[body.name] = body.schema;
    this.app.openapi(
      createRoute(configOf(route)),
      // The library cannot infer types from a declaration that is put together at run time.
      ((context: ApiContext) =>
        handle(context, {
          services: context.var.services,
          params: context.req.valid('param' as never),
          query: context.req.valid('query' as never),
          headers: context.req.valid('header' as never),
          readBody: async () => body?.read(context) as Content,
        })) as never,
      ({ success }, context) => (success ? undefined : throwInvalidInput(route, context)),
    );
    return this;
  }
}

type AnyRoute = Route<string, Shape, Shape, Shape, unknown>;

function configOf(route: AnyRoute): RouteConfig {
  const { operationId, method, path, summary, middleware, hide, query, headers, body, errorResponse } = route;
  const actsForTenant = path.startsWith('/v1/');
  const params = Array.from(path.matchAll(/(?<=\{)\w+/g), ([name]) => [
    name,
    route.params?.[name] ?? z.string(),
  ]);
  const responses = Object.entries(route.responses).map(([status, name]) => [
    status,
    { description: STATUS_CODES[status], content: contentOf(name) },
  ]);
  return {
    operationId,
    method,
    path,
    summary,
    middleware,
    hide,
    security: actsForTenant || route.needsToken ? undefined : [],
    parameters: actsForTenant ? [{ $ref: '#/components/parameters/Tenant' }] : [],
    request: {
      params: params.length > 0 ? z.object(Object.fromEntries(params)) : undefined,
      query: query && z.preprocess(firstValues, z.object(query) as z.ZodType),
      headers: headers && z.object(headers),
      body: body && { required: body.isRequired, content: contentOf(body.name) },
    },
    responses: {
      ...Object.fromEntries(responses),
      default: {
        description: 'The call was refused, or failed',
        content: { ...contentOf('Problem'), ...(errorResponse && contentOf(errorResponse)) },
      },
    },
  };
}

/**
 * The OpenAPI content of a body, as a reference to a named schema. Do not pass the Zod schema instead: the
 * library would then read the body itself, with no size limit, on the main thread, and only if its content
 * type is JSON.
 */
function contentOf(name: string): NonNullable<NonNullable<RouteConfig['request']>['body']>['content'] {
  if (name === 'bytes') return { 'application/octet-stream': { schema: {} } };
  if (name === 'text') return { 'text/plain': { schema: { type: 'string' } } };
  if (name === 'patch') return { 'text/x-diff': { schema: { type: 'string' } } };
  const mediaType = name === 'Problem' ? 'application/problem+json' : 'application/json';
  return { [mediaType]: { schema: { $ref: SCHEMAS_PATH + name } } };
}

/** The library turns a repeated query parameter into an array. Writ uses the first value. */
function firstValues(query: unknown): object {
  return Object.fromEntries(
    Object.entries(query as object).map(([name, value]) => [name, Array.isArray(value) ? value[0] : value]),
  );
}

/**
 * Repeats the failed validation with Writ's `validate`, so that the error is worded like any other invalid
 * input.
 */
function throwInvalidInput(
  { params = {}, query = {}, headers = {} }: AnyRoute,
  { req }: ApiContext,
): undefined {
  for (const [name, schema] of Object.entries(params))
    validate(schema, req.param(name), 'invalid_request', schema.description ?? name);
  validate(z.object(query), req.query(), 'invalid_request', 'The query');
  for (const [name, schema] of Object.entries(headers))
    validate(schema, req.header(name), 'invalid_request', `The header ${name}`);
}
