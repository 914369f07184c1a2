import {
  BODY,
  type Location,
  type ParameterPlan,
  type Serialization,
  STYLES,
  TEMPLATE_VARIABLE,
} from '../../request/openapi/plan.js';
import { headerName } from '../../shared/fields.js';
import { type Document, listOf, type Node, nodeOf } from './document.js';
import type { Argument } from './input-schema.js';
import { proseOf } from './keywords.js';
import { isJsonType } from './media-types.js';

/** Headers that carry credentials, frame or route the request, or replace its method. */
const OWNED_HEADERS =
  /^(accept|accept-encoding|authorization|connection|content-(length|type)|cookie|expect|host|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|x-(http-method(-override)?|method-override))$/;

/** Many servers read "_" in a header's name as "-". */
const headerKey = (name: string): string => name.toLowerCase().replaceAll('_', '-');

/** What makes two parameters the same one. */
export const identityOf = (location: unknown, name: string): string =>
  `${location} ${location === 'header' ? headerKey(name) : name}`;

export interface Parameter {
  plan: ParameterPlan;
  argument: Argument;
}

/**
 * The parameters that a caller may give. `declared` lists the path's and then the operation's, and the later
 * one of a name counts. `withheld` has the identities of the parameters that are credentials.
 */
export function parametersOf(
  document: Document,
  { path, declared, hasBody }: { path: string; declared: unknown[]; hasBody: boolean },
  withheld: Set<string>,
): Parameter[] {
  // Start with the path's variables, so that one that the document forgot to declare is still an argument.
  const byIdentity = new Map<string, Node>(
    Array.from(path.matchAll(TEMPLATE_VARIABLE), ([, name = '']) => [
      identityOf('path', name),
      { name, in: 'path', schema: { type: 'string' } },
    ]),
  );
  for (const source of listOf(declared).map((entry) => document.resolved(entry))) {
    const { name, in: location } = source;
    if (typeof name !== 'string' || name === '') throw new Error('one of its parameters has no name');
    if (typeof location !== 'string' || !Object.hasOwn(STYLES, location))
      throw new Error(`its parameter ${name} is not in the path, the query, a header or a cookie`);
    const identity = identityOf(location, name);
    const isOwned =
      withheld.has(identity) ||
      (location === 'header' && OWNED_HEADERS.test(headerKey(name))) ||
      (location === 'cookie' && withheld.has(identityOf('header', 'cookie')));
    if (location === 'path' ? byIdentity.has(identity) : !isOwned) byIdentity.set(identity, source);
  }

  const locations = Object.keys(STYLES);
  const sources = [...byIdentity.values()].sort(
    (one, other) => locations.indexOf(one.in as string) - locations.indexOf(other.in as string),
  );
  const declaredNames = new Set(sources.map(({ name }) => name));
  const taken = new Set(hasBody ? [BODY] : []);
  return sources.map((source) => {
    let argument = source.name as string;
    while (taken.has(argument) || (argument !== source.name && declaredNames.has(argument)))
      argument = `${source.in}_${argument}`;
    taken.add(argument);
    return parameterOf(source, argument);
  });
}

function parameterOf(source: Node, argument: string): Parameter {
  const { name, in: location } = source as { name: string; in: Location };
  if (location === 'header' && !headerName.safeParse(name).success)
    throw new Error(`its parameter "${name}" is not a header name`);
  const [type, media] = Object.entries(nodeOf(source.content))[0] ?? [];
  const isPlainContent = type !== undefined && !isJsonType(type);
  return {
    plan: {
      name,
      in: location,
      ...(argument !== name && { argument }),
      ...(type === undefined ? serializationOf(source, location, name) : !isPlainContent && { json: true }),
      ...(location === 'query' && source.allowReserved === true && { allowReserved: true }),
    },
    argument: {
      name: argument,
      schema: isPlainContent ? { type: 'string' } : (nodeOf(media).schema ?? source.schema),
      required: location === 'path' || source.required === true,
      description: proseOf(source.description),
    },
  };
}

/** The style of a parameter or of a form's property, without the fields that have their default. */
export function serializationOf(source: Node, location: Location, name: string): Serialization {
  const [usual] = STYLES[location];
  const style = STYLES[location].find((allowed) => allowed === (source.style ?? usual));
  if (!style) throw new Error(`${name} has a style that OpenAPI does not allow in a ${location}`);
  const isUnusual = source.explode === (style !== 'form') && style !== 'deepObject';
  return { ...(style !== usual && { style }), ...(isUnusual && { explode: style !== 'form' }) };
}
