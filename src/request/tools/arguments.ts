import { Ajv, type ValidateFunction } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { LRUCache } from 'lru-cache';
import {
  findString,
  isLargerThan,
  isObject,
  type Json,
  type JsonObject,
  ownValue,
} from '../../shared/json.js';
import { offload } from '../../shared/threads/offload.js';
import type { ToolDefinition } from '../../shared/tools.js';
import { refusal } from '../../shared/validate.js';
import { flawOf } from '../capabilities.js';

/** Compiled schemas by pin. False for a schema that does not compile. */
const validators = new LRUCache<string, ValidateFunction | false>({ max: 500 });

/** A target's schema is not the operator's, so unknown keywords and formats are ignored, as the standard says. */
const LENIENT = {
  strict: false,
  meta: false,
  validateSchema: false,
  validateFormats: false,
  logger: false,
  multipleOfPrecision: 9,
} as const;

function compile({ $schema, $async, ...schema }: JsonObject): ValidateFunction | false {
  const ajv = String($schema).includes('draft-0') ? new Ajv(LENIENT) : new Ajv2020(LENIENT);
  try {
    return ajv.compile(schema);
  } catch {
    // The target checks its own arguments, so a flaw in its schema need not make the tool unusable.
    return false;
  }
}

function assertArgumentsFit(given: JsonObject, schema: JsonObject, pin: string): void {
  if (!validators.has(pin)) validators.set(pin, compile(schema));
  const fits = validators.get(pin);
  if (fits && !fits(given)) throw refusal((fits.errors ?? []).map(flawOf), 'invalid_request', 'The request');
}

/** The keywords under which a few bytes of input can take long to validate. */
const SLOW_KEYWORDS = ['pattern', 'patternProperties', 'uniqueItems', '$ref', '$dynamicRef', '$recursiveRef'];
const SMALL = { values: 100, characters: 10_000 };

/**
 * Refuses arguments that do not fit the tool's schema. A server would answer them with an error that does not say
 * whether anything happened, which would leave a write in doubt.
 */
export async function checkArguments(
  owner: string,
  given: JsonObject,
  schema: JsonObject,
  pin: string,
): Promise<void> {
  // A time limit costs more than checking a small input against a small, plain schema that is already compiled.
  const isQuick =
    validators.has(pin) &&
    ![given, schema].some((value) => isLargerThan(value, SMALL)) &&
    !findString(schema, (text) => SLOW_KEYWORDS.includes(text));
  return isQuick ? assertArgumentsFit(given, schema, pin) : checkWithinTime({ owner }, given, schema, pin);
}

const checkWithinTime = offload(assertArgumentsFit, {
  moduleUrl: import.meta.url,
  overLimit: {
    code: 'invalid_request',
    subject: "Checking the arguments against the tool's schema",
    advice: 'Send less.',
  },
});

/** The schema together with the definition that its `$ref` names. */
function withRefResolved(schema: Record<string, unknown>, root: JsonObject): Record<string, unknown> {
  const [, section = '', name = ''] = /^#\/(\$defs|definitions)\/([^/]+)$/.exec(String(schema.$ref)) ?? [];
  const definitions = ownValue(root, section);
  const definition = isObject(definitions) ? ownValue(definitions, name) : undefined;
  return isObject(definition) ? { ...definition, ...schema } : schema;
}

function withDefaults(value: Json | undefined, given: unknown, root: JsonObject): Json | undefined {
  if (!isObject(given)) return value;
  const schema = withRefResolved(given, root);
  if (value === undefined) return schema.default as Json | undefined;
  if (Array.isArray(value)) return value.map((item) => withDefaults(item, schema.items, root) as Json);
  const { properties } = schema;
  if (!isObject(value) || !isObject(properties)) return value;
  const filled = Object.entries(properties).map(([name, inner]) => [
    name,
    withDefaults(ownValue(value as JsonObject, name), inner, root),
  ]);
  return { ...(value as JsonObject), ...Object.fromEntries(filled.filter(([, one]) => one !== undefined)) };
}

/**
 * The arguments with the schema's defaults, which policy, keys and checks see, and by which a repeat is recognised.
 * The target gets the arguments as they were given. An HTTP body gets no defaults: in an update, a field that is
 * left out means "unchanged", whatever its default.
 */
export function inputOf(given: JsonObject, { inputSchema, http }: ToolDefinition): JsonObject {
  const input = withDefaults(given, inputSchema, inputSchema) as JsonObject;
  return http && 'body' in input ? { ...input, body: given.body } : input;
}
