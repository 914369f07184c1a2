import { z } from 'zod';
import { fileContent, headerName, headerValue, uriOf, webAddressAsTyped } from '../../shared/fields.js';
import type { Json, JsonObject } from '../../shared/json.js';
import { AMBIGUOUS_KEY, hasAmbiguousKey } from '../../shared/network/form-fields.js';
import { isWrite } from '../../shared/network/intent.js';
import { canonicalPath } from '../../shared/network/path-pattern.js';
import { isOwnLoopback, METHODS, urlOf } from '../../shared/network/rule.js';
import { type HttpTarget, targetNamed } from '../../shared/network/targets.js';
import {
  type Destination,
  defineAction,
  type Inserter,
  type NetworkContext,
  NO_NEEDS,
  resultType,
} from '../define-action.js';
import type { Truncation } from '../result-fields.js';

const formValue = z
  .json()
  .refine((value) => value !== null, 'has no value; write "" for an empty one')
  .refine((value) => !hasAmbiguousKey(value), AMBIGUOUS_KEY);

const payload = z
  .strictObject({
    method: z
      .string()
      .toUpperCase()
      .pipe(z.enum(METHODS, `must be one of ${METHODS.join(', ')}`))
      .default('GET'),
    url: webAddressAsTyped,
    target: z.string().optional(),
    headers: z
      .record(
        headerName.refine((name) => !/^(host|expect|te|proxy-.*)$/i.test(name), 'is set by Writ'),
        headerValue,
      )
      .default({}),
    body: fileContent.optional(),
    json: z.json().optional(),
    form: z.record(z.string(), formValue).optional(),
  })
  .refine(
    ({ body, json, form }) => [body, json, form].filter((given) => given !== undefined).length <= 1,
    'takes only one of body, json and form',
  )
  .refine(
    ({ method, body, json, form }) => !/^(GET|HEAD)$/.test(method) || (body ?? json ?? form) === undefined,
    {
      path: ['method'],
      message: 'must be given for a request that has a body, since GET and HEAD carry none',
    },
  );

export type HttpPayload = z.output<typeof payload>;

export const http = defineAction({
  payload,
  result: resultType<Truncation & { status: number; headers: JsonObject; body: Json }>(),
  role: 'any',
  needs: ({ body }) => ({ ...NO_NEEDS, inputs: uriOf(body) }),
  destination(given, network): Destination<HttpTarget> {
    const url = urlOf(given.url) ?? new URL(given.url);
    const [name, target] = targetAt(url.origin, given.target, network) ?? [];
    const intent = { url, method: given.method, headers: lowerCased(given.headers) };
    const writes = isWrite(intent, target?.reads);
    const isInside = !target && network.isPersistent && isOwnLoopback(url);
    return isInside ? { name: 'sandbox', writes, isInside } : { name, target, writes };
  },
  policyFacts: ({ url }) => ({ path: canonicalPath(new URL(url).pathname).replace(/\/+/g, '/') }),
  routeKind: () => 'structured',
  fill: ({ url, headers, json, form }, insert) => ({
    url: fillUrl(url, insert),
    headers: insert.text(headers),
    json: insert.values(json),
    form: insert.text(form),
  }),
});

/** Fills the URL's path and query, and never its host. */
export const fillUrl = (url: string, insert: Inserter): string =>
  url.replace(/^(\w+:\/\/[^/?#\\]+)([/?#\\].*)/s, (_, origin, rest) => origin + insert.urlPart(rest));

export function lowerCased<Value>(headers: Record<string, Value>): Record<string, Value> {
  return Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));
}

function targetAt(
  origin: string,
  wanted: string | undefined,
  { targets, network }: NetworkContext,
): [string, HttpTarget] | undefined {
  if (wanted !== undefined) {
    const target = targetNamed(targets, wanted, 'http');
    if (target.origin === origin) return [wanted, target];
    throw new Error(`the target ${wanted} is at ${target.origin}, and the url is not. Correct one of them`);
  }
  const targetsAtOrigin = Object.entries(targets).filter(
    (entry): entry is [string, HttpTarget] => entry[1].kind === 'http' && entry[1].origin === origin,
  );
  if (targetsAtOrigin.length < 2) return targetsAtOrigin[0];
  const allowed = targetsAtOrigin.filter(([name]) =>
    network.allow.some(({ place }) => 'name' in place && place.name === name),
  );
  if (allowed.length === 1) return allowed[0];
  throw new Error(
    `${targetsAtOrigin.map(([name]) => name).join(' and ')} share this origin. Name one as \`target\``,
  );
}
