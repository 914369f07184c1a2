import { type HttpPayload, http } from '../../channels/http/action.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { HEADER_VALUE } from '../../shared/fields.js';
import { findFlaw, isObject, type Json, type JsonObject, ownValue } from '../../shared/json.js';
import { entriesOf, type Field } from '../../shared/network/form-fields.js';
import { mayTraverse } from '../../shared/network/path-pattern.js';
import { refusal, validate } from '../../shared/validate.js';
import {
  BODY,
  type BodyPlan,
  type Location,
  type ParameterPlan,
  type RequestPlan,
  TEMPLATE_VARIABLE,
} from './plan.js';
import { encodeKeepingReserved, expand, fieldsOf, percentEncode, verbatim } from './styles.js';

/** A query or form field with which web frameworks let a client replace the request's method. */
const METHOD_OVERRIDE = '_method';

/** The `http` action for one call of an OpenAPI operation. Throws `invalid_request`. */
export function httpPayloadOf(
  stored: JsonObject,
  input: JsonObject,
  target: { name: string; origin: string },
): HttpPayload {
  if (stored.version !== 1)
    throw new WritError('invalid_request', `A newer Writ pinned this tool of ${target.name}. Upgrade Writ.`);
  const flaw = findFlaw(input);
  if (flaw) throw refusal([flaw], 'invalid_request', 'The call');

  const plan = stored as RequestPlan;
  const query = [plan.fixedQuery ?? [], encodedFields(plan, 'query', input)].flat().join('&');
  const cookie = encodedFields(plan, 'cookie', input).join('; ');
  const given = ownValue(input, BODY);
  const body = given === undefined ? undefined : plan.body;
  const payload = {
    method: plan.method,
    url: `${target.origin}${pathOf(plan, input)}${query && `?${query}`}`,
    target: target.name,
    headers: {
      ...Object.fromEntries(serialized(plan, 'header', input, headerOf)),
      ...(cookie && { cookie }),
      ...(plan.accept && { accept: plan.accept }),
      ...(body && { 'content-type': body.contentType }),
    },
    ...(body && forArgument(BODY, () => bodyOf(body, given as Json))),
  };
  return validate(http.payload, payload, 'invalid_request', 'The request that these arguments make');
}

/** Turns an Error from `serialize` into a refusal that names the argument. */
function forArgument<Result>(argument: string, serialize: () => Result): Result {
  try {
    return serialize();
  } catch (error) {
    throw refusal([{ path: [argument], message: messageOf(error) }], 'invalid_request', 'The call');
  }
}

/** Serializes the parameters of one location. An optional parameter that is absent or null is not sent. */
function serialized<Result>(
  { parameters }: RequestPlan,
  location: Location,
  input: JsonObject,
  serialize: (parameter: ParameterPlan, value: Json) => Result,
): Result[] {
  return parameters.flatMap((parameter) => {
    const argument = parameter.argument ?? parameter.name;
    const value = ownValue(input, argument) ?? null;
    if (parameter.in !== location || (value === null && location !== 'path')) return [];
    return [forArgument(argument, () => serialize(parameter, value))];
  });
}

function pathOf(plan: RequestPlan, input: JsonObject): string {
  const values = new Map(serialized(plan, 'path', input, pathPartOf));
  return plan.path.replace(TEMPLATE_VARIABLE, (_, name: string) => values.get(name) as string);
}

/** Refuses a value that would address another resource, even on a server that decodes before it routes. */
function pathPartOf(parameter: ParameterPlan, value: Json): Field {
  const bare = value === null ? '' : expand(parameter.name, value, { json: parameter.json }, verbatim);
  const text = expand(parameter.name, value, parameter, percentEncode);
  if (/^[./\\]*$/.test(bare) || mayTraverse(text))
    throw new Error(
      'is part of the path, so it cannot be empty, only dots and slashes, or hold a ".." segment',
    );
  return [parameter.name, text];
}

function headerOf(parameter: ParameterPlan, value: Json): Field {
  const text = expand(parameter.name, value, parameter, verbatim);
  if (!HEADER_VALUE.test(text)) throw new Error('is a header, so it must be one line of Latin-1 text');
  return [parameter.name.toLowerCase(), text];
}

/** The `name=value` pairs of the query or the cookies. */
function encodedFields(plan: RequestPlan, location: 'query' | 'cookie', input: JsonObject): string[] {
  const reserved = [
    METHOD_OVERRIDE,
    ...(plan.credentials ?? []),
    ...new URLSearchParams(plan.fixedQuery).keys(),
    ...plan.parameters.filter((other) => other.in === location).map(({ name }) => name),
  ];
  return serialized(plan, location, input, (parameter, value) => {
    const encode = parameter.allowReserved ? encodeKeepingReserved : percentEncode;
    const fields = fieldsOf(parameter.name, value, parameter, encode);
    // The keys of an exploded object become names of their own, which the caller chooses.
    assertNoneNamed(
      reserved.filter((name) => name !== parameter.name),
      fields,
    );
    return fields.map(([name, text]) => `${percentEncode(name)}=${text}`);
  }).flat();
}

function assertNoneNamed(reserved: string[], fields: Field[]): void {
  const [taken] = fields.find(([name]) => reserved.includes(name)) ?? [];
  if (taken) throw new Error(`cannot set "${taken}", which has another meaning in this request`);
}

function bodyOf({ kind, encoding = {} }: BodyPlan, value: Json): JsonObject {
  if (kind === 'json') return { json: value };
  if (kind === 'form') return { form: formOf(value, encoding) };
  if (typeof value === 'string') return { body: value };
  if (isObject(value) && typeof value.base64 === 'string') return { body: { base64: value.base64 } };
  throw new Error('must be text, or { base64 }');
}

function formOf(value: Json, encoding: NonNullable<BodyPlan['encoding']>): JsonObject {
  if (!isObject(value)) throw new Error('is a form, so it must be an object');
  const fields = entriesOf(value).flatMap(([name, item]) => {
    const nested = isObject(item) ? ({ style: 'deepObject' } as const) : {};
    return fieldsOf(name, item, ownValue(encoding, name) ?? nested, verbatim);
  });
  assertNoneNamed([METHOD_OVERRIDE], fields);
  const byName = new Map<string, string[]>();
  for (const [name, text] of fields) if (!byName.get(name)?.push(text)) byName.set(name, [text]);
  return Object.fromEntries([...byName].map(([name, texts]) => [name, texts.length > 1 ? texts : texts[0]]));
}
