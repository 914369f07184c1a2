import { Ajv2020, type ErrorObject, type ValidateFunction } from 'ajv/dist/2020.js';
import formats from 'ajv-formats';
import { z } from 'zod';
import { templatedAction } from './check.js';
import { hasCode, messageOf, WritError } from './errors.js';
import { asJson, type Flaw, type Json, type JsonObject } from './json.js';
import { needsOf } from './needs.js';
import type { Targets } from './network/targets.js';
import { assertFillable, fillAction, findPlaceholderOf } from './placeholders.js';
import type { CapabilityListing } from './record.js';
import { type CapabilityCall, type ExecutionRequest, routeFields } from './request.js';
import { risks } from './ticket.js';
import { refusal, shapedAs } from './validate.js';

const validators = new WeakMap<object, ValidateFunction>();

const DEFAULT_RISK = 'medium';
const NO_INPUT = {};

const completed = (schema: JsonObject): JsonObject => ({
  type: 'object',
  additionalProperties: false,
  ...schema,
  $schema: undefined,
});

/** Strict, so that a misspelt keyword cannot leave a limit unenforced. */
function validatorOf(schema: JsonObject): ValidateFunction {
  let validator = validators.get(schema);
  if (!validator) {
    const options = { useDefaults: true, strictTypes: true, allowUnionTypes: true, logger: false } as const;
    const ajv = formats.default(new Ajv2020({ ...options, multipleOfPrecision: 9 }));
    validator = ajv.compile(completed(schema));
    validators.set(schema, validator);
  }
  return validator;
}

const inputSchema = z.record(z.string(), z.json()).superRefine((schema, context) => {
  try {
    validatorOf(schema);
  } catch (error) {
    context.addIssue({ code: 'custom', message: `is not a JSON Schema: ${messageOf(error)}` });
  }
});

const definition = z.strictObject({
  description: z.string().max(2000).optional(),
  risk: z.enum(risks).optional(),
  input: inputSchema.optional(),
  action: templatedAction.superRefine((action, context) => {
    const path = findPlaceholderOf('$', action);
    if (path) context.addIssue({ code: 'custom', message: 'has no result yet; write {{input.path}}', path });
  }),
  ...routeFields,
});

/** It is kept as typed, since each use parses it again as part of a request. */
export const capabilitySchema = shapedAs(definition);
export type Capabilities = Record<string, z.output<typeof capabilitySchema>>;

/** Why no call of it could be admitted, such as a target that does not exist. */
export function findMisfit(capability: Capabilities[string], targets: Targets): string | undefined {
  const { action, ...route } = definition.parse(capability);
  try {
    needsOf({ ...route, ...action, operationId: '', identity: {} }, targets);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

export function listingsOf(capabilities: Capabilities): CapabilityListing[] {
  return Object.entries(capabilities).map(
    ([name, { description, risk = DEFAULT_RISK, input = NO_INPUT }]) => ({
      name,
      description,
      risk,
      input: completed(input as JsonObject),
    }),
  );
}

/**
 * The ways to carry a request out, best first, each in the form of a request. They are stored at
 * admission, so that a later edit of writ.yaml does not change work in flight.
 */
export function routesOf(
  sent: JsonObject,
  request: ExecutionRequest | CapabilityCall,
  capabilities: Capabilities,
): [JsonObject, ...JsonObject[]] {
  if (request.actionType !== 'capability') return [sent];
  const { name } = request.actionPayload;
  const capability = Object.hasOwn(capabilities, name) ? capabilities[name] : undefined;
  if (!capability) {
    const known = Object.keys(capabilities).join(', ') || 'none';
    throw new WritError(
      'invalid_request',
      `actionPayload.name: there is no capability "${name}" (there are: ${known}). Use one of them, or add it to writ.yaml.`,
    );
  }
  const { description, risk = DEFAULT_RISK, input: schema, action, ...route } = capability;
  const input = checkedInput(request.actionPayload.input, schema);
  const joined = (field: 'preconditions' | 'expectedEvidence'): Json =>
    [route[field] ?? [], sent[field] ?? []].flat() as Json;
  try {
    const values = { operationId: request.operationId, input };
    const filled = fillAction(templatedAction.parse(action), values);
    // A misspelt one in the evidence would otherwise show only after the effect.
    assertFillable(route, values);
    const checks = { preconditions: joined('preconditions'), expectedEvidence: joined('expectedEvidence') };
    return [asJson({ ...sent, ...route, ...filled, ...checks, capability: { name, risk, input } })];
  } catch (error) {
    throw hasCode(error, 'evidence_unavailable') ? new WritError('invalid_request', error.message) : error;
  }
}

/** With the schema's defaults applied. */
function checkedInput(given: JsonObject, schema: JsonObject = NO_INPUT): JsonObject {
  const [input, fits] = [structuredClone(given), validatorOf(schema)];
  if (fits(input)) return input;
  throw refusal((fits.errors ?? []).map(flawOf), 'invalid_request', 'The request');
}

function flawOf({ instancePath, params, message = 'does not fit' }: ErrorObject): Flaw {
  const path = ['actionPayload', 'input', ...instancePath.split('/').slice(1)];
  if (params.missingProperty) return { path: [...path, params.missingProperty], message: 'is required' };
  if (params.additionalProperty)
    return { path: [...path, params.additionalProperty], message: 'is an unknown key' };
  return {
    path,
    message: params.allowedValues ? `must be one of ${params.allowedValues.join(', ')}` : message,
  };
}
