import { BODY, type BodyPlan, type Serialization } from '../../request/openapi/plan.js';
import { isReadMethod } from '../../shared/network/intent.js';
import { type Document, type Node, nodeOf } from './document.js';
import type { Argument } from './input-schema.js';
import { proseOf } from './keywords.js';
import { essenceOf, isJsonType, jsonTypeAmong, typesOf } from './media-types.js';
import { serializationOf } from './parameters.js';

const BYTES = {
  description: 'Text, or { base64 } for other bytes.',
  anyOf: [
    { type: 'string' },
    {
      type: 'object',
      properties: { base64: { type: 'string' } },
      required: ['base64'],
      additionalProperties: false,
    },
  ],
};

interface Choice {
  plan: BodyPlan;
  schema: unknown;
}

/** The operation's `body` argument. Undefined if it takes none. */
export function requestBodyOf(
  document: Document,
  method: string,
  given: unknown,
): { plan: BodyPlan; argument: Argument } | undefined {
  const source = document.resolved(given);
  const required = source.required === true;
  if (Object.keys(nodeOf(source.content)).length === 0) return undefined;
  if (isReadMethod(method)) {
    if (required) throw new Error(`it needs a body, and Writ sends none with a ${method}`);
    return undefined;
  }
  const { plan, schema } = choose(document, source);
  return { plan, argument: { name: BODY, schema, required, description: proseOf(source.description) } };
}

/** Picks the media type that arguments express best: JSON, then a form, then text or bytes. */
function choose(document: Document, source: Node): Choice {
  const types = typesOf(source);
  const mediaOf = (type: string): Node => nodeOf(nodeOf(source.content)[type]);
  const isText = (type: string): boolean => document.resolved(mediaOf(type).schema).type === 'string';

  const json = jsonTypeAmong(types);
  if (json) return { plan: { kind: 'json', contentType: json }, schema: mediaOf(json).schema };

  const form = types.find((type) => essenceOf(type) === 'application/x-www-form-urlencoded');
  if (form && !isText(form)) {
    const { schema = { type: 'object' }, encoding } = mediaOf(form);
    return { plan: { kind: 'form', contentType: form, ...encodingOf(encoding) }, schema };
  }

  const anyType = types.find((type) => /^(\*|application)\/\*/.test(type) && !isText(type));
  if (anyType)
    return { plan: { kind: 'json', contentType: 'application/json' }, schema: mediaOf(anyType).schema };

  const raw = types.find(
    (type) =>
      !/^multipart\//i.test(type) && (isText(type) || !hasStructure(document.resolved(mediaOf(type).schema))),
  );
  if (!raw)
    throw new Error(
      `its body is ${Object.keys(nodeOf(source.content)).join(' or ')}, which Writ cannot build`,
    );
  const { schema } = mediaOf(raw);
  const isBytes = !/^text\//i.test(raw) && (!isText(raw) || document.resolved(schema).format === 'binary');
  const fallback = isBytes ? 'application/octet-stream' : 'text/plain';
  return {
    plan: { kind: 'raw', contentType: raw.includes('*') ? fallback : raw },
    schema: isBytes ? BYTES : isText(raw) ? schema : { type: 'string' },
  };
}

const hasStructure = (schema: Node): boolean =>
  ['properties', 'items', 'allOf', 'anyOf', 'oneOf'].some((keyword) => keyword in schema);

function encodingOf(given: unknown): Pick<BodyPlan, 'encoding'> {
  const stated = Object.entries(nodeOf(given)).flatMap(([name, entry]): [string, Serialization][] => {
    const { style, explode, contentType } = nodeOf(entry);
    if (style !== undefined || explode !== undefined)
      return [[name, serializationOf(nodeOf(entry), 'query', name)]];
    return typeof contentType === 'string' && isJsonType(contentType) ? [[name, { json: true }]] : [];
  });
  return stated.length > 0 ? { encoding: Object.fromEntries(stated) } : {};
}
