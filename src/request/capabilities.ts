import { Ajv2020, type ErrorObject, type ValidateFunction } from 'ajv/dist/2020.js';
import formats from 'ajv-formats';
import { z } from 'zod';
import type { Action } from '../channels/actions.js';
import { hasCode, messageOf, WritError } from '../shared/errors.js';
import { duration, shortName } from '../shared/fields.js';
import { asJson, type Flaw, type Json, type JsonObject, ownValue } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import type { Targets } from '../shared/network/targets.js';
import { findPlaceholderOf, PLACEHOLDER } from '../shared/placeholder-syntax.js';
import { offload } from '../shared/threads/offload.js';
import { risks } from '../shared/ticket.js';
import { refusal, shapedAs } from '../shared/validate.js';
import { routeAction } from './check.js';
import { findUnfillableInput } from './input-paths.js';
import { needsOf } from './needs.js';
import { findWrongKind } from './persistent-environment.js';
import { assertFillable, fillAction } from './placeholders.js';
import {
  type CapabilityCall,
  type CapabilityUse,
  type ExecutionRequest,
  parseRoute,
  routeFields,
} from './request.js';
import { plannedRouteOf, type StepTemplate, stepTemplatesOf } from './step-routes.js';
import { findFlawsOfCallChecks, findStepFlaws, stepsSchema } from './steps.js';
import { findStrayStepReference } from './templates.js';

const validators = new WeakMap<object, ValidateFunction>();

export const DEFAULT_RISK = 'medium';
/** The input schema of a capability that declares none. It accepts only an empty object. */
export const NO_INPUT = {};

/** Adds the defaults of an input schema: the input is an object, and unknown keys are refused. */
export const completeSchema = (schema: JsonObject): JsonObject => ({
  type: 'object',
  additionalProperties: false,
  ...schema,
  $schema: undefined,
});

/** Compiles the schema in strict mode, so that a misspelt keyword cannot leave a limit unenforced. */
function validatorOf(schema: JsonObject): ValidateFunction {
  let validator = validators.get(schema);
  if (!validator) {
    const options = { useDefaults: true, strictTypes: true, allowUnionTypes: true, logger: false } as const;
    const ajv = formats.default(new Ajv2020({ ...options, multipleOfPrecision: 9 }));
    validator = ajv.compile(completeSchema(schema));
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

const action = routeAction.superRefine((given, context) => {
  const path = findPlaceholderOf('$', given);
  if (path) context.addIssue({ code: 'custom', message: 'has no result yet; write {{input.path}}', path });
});

/** A capability's `key`, such as "{{input.orderId}}". Calls with the same key count as the same effect. */
export const businessKey = z
  .string('must be text in quotes, such as "{{input.orderId}}"')
  .max(1000)
  .refine(
    (key) => findPlaceholderOf('input', key),
    'names no input, so every call would have the same key; write {{input.path}}',
  )
  .refine(
    (key) => !findPlaceholderOf('operationId', key) && !findPlaceholderOf('$', key),
    'must be the same for every try of a call; use only {{input.path}}',
  )
  .refine(
    (key) => !key.replace(PLACEHOLDER, '').includes('{{'),
    'holds a misspelt placeholder; write {{input.path}}',
  );

/**
 * One way to carry out a capability, such as by API or by browser. Risk, checks and recovery are set on the
 * capability only, so that a fallback route cannot have weaker ones.
 */
const capabilityRoute = z.strictObject({
  name: shortName.optional(),
  cost: z.number().min(0).optional(),
  action,
  environment: routeFields.environment,
  resourceBudget: routeFields.resourceBudget,
  timeoutMs: routeFields.timeoutMs,
  artifacts: routeFields.artifacts,
});

const definition = z
  .strictObject({
    description: z.string().max(2000).optional(),
    risk: z.enum(risks).optional(),
    input: inputSchema.optional(),
    key: businessKey.optional(),
    repeatWindow: duration.optional(),
    action: action.optional(),
    routes: z.array(capabilityRoute).min(1).max(limits.routes).optional(),
    steps: stepsSchema.optional(),
    ...routeFields,
  })
  .superRefine(({ description, input = NO_INPUT, ...templates }, context) => {
    const { action: only, routes, steps, expectedEvidence, recovery, environment: shared } = templates;
    const refuse = (message: string, ...path: PropertyKey[]): void =>
      context.addIssue({ code: 'custom', message, path });
    if ([only, routes, steps].filter(Boolean).length !== 1)
      refuse('needs exactly one of action, routes and steps');
    const actions = routes?.map((route) => route.action) ?? [only];
    const flaws = steps
      ? findStepFlaws(steps, templates)
      : actions.flatMap((one) => findStrayStepReference(templates, one) ?? []);
    for (const { message, path } of flaws) refuse(message, ...path);
    if (actions.some((candidate) => candidate?.actionType === 'person') && expectedEvidence.length === 0)
      refuse("needs a check, since a person's word verifies nothing", 'expectedEvidence');
    const unfillable = findUnfillableInput(templates, input);
    if (unfillable) refuse(unfillable.message, ...unfillable.path);
    const lookupIdPath = findPlaceholderOf('operationId', { recovery: { lookup: recovery.lookup } });
    const actionWithoutId = actions.findIndex(
      (candidate) =>
        candidate && candidate.actionType !== 'person' && !findPlaceholderOf('operationId', candidate),
    );
    if (lookupIdPath && actionWithoutId >= 0)
      refuse(
        `looks for {{operationId}}, which ${routes ? `routes[${actionWithoutId}].action` : 'the action'} never sends, so it could never match; send it there, or look for something that is sent`,
        ...lookupIdPath,
      );
    if (!routes) return;
    const resultPlaceholderPath = routes.length > 1 && findPlaceholderOf('$', { expectedEvidence });
    if (resultPlaceholderPath)
      refuse(
        'must hold on every route, and each has a result of its own; use {{operationId}} or {{input.path}}',
        ...resultPlaceholderPath,
      );
    if ([shared, ...routes.map((route) => route.environment)].some(({ id }) => id !== undefined))
      refuse('cannot run in a persistent environment; drop environment.id', 'routes');
    const names = routes.map(nameOf);
    if (new Set(names).size < names.length)
      refuse('has two routes with the same name; give each its own `name`', 'routes');
  });

const nameOf = (route: { name?: string; action: unknown }): string =>
  route.name ?? (route.action as Action).actionType;

/** The capability's routes as written in writ.yaml, with missing fields taken from the capability. */
function routeTemplatesOf(capability: Capabilities[string]): RouteTemplate[] {
  const { description, risk, input, key, repeatWindow, action: only, routes, steps, ...shared } = capability;
  if (steps) return stepTemplatesOf(steps, shared as JsonObject);
  if (!routes) return [{ action: only, fields: shared as JsonObject }];
  return routes.map(({ name, cost = 0, action: own, ...fields }) => ({
    action: own,
    fields: { ...shared, ...fields } as JsonObject,
    route: routes.length > 1 ? { name: nameOf({ name, action: own }), cost } : undefined,
  }));
}

interface RouteTemplate {
  action: unknown;
  fields: JsonObject;
  route?: CapabilityUse['route'];
  step?: StepTemplate['step'];
}

/** Validates a capability but keeps it as written, because each call parses it again as part of a request. */
export const capabilitySchema = shapedAs(definition);
export type Capabilities = Record<string, z.output<typeof capabilitySchema>>;

/** The capability's routes as requests, with placeholders left in. Used to inspect it without a call. */
export const unfilledRoutesOf = (capability: Capabilities[string]): ExecutionRequest[] =>
  routeTemplatesOf(capability).map(({ fields, action: own, step }) =>
    parseRoute({
      ...fields,
      ...(own as Action),
      operationId: 'any',
      capability: step && { step, risk: 'low' },
    }),
  );

/**
 * Finds a mistake in a capability's definition that would make admission refuse every call, such as a target
 * that does not exist. Returns the message, or undefined if the capability is usable.
 */
export function findCapabilityMistake(
  capability: Capabilities[string],
  targets: Targets,
): string | undefined {
  try {
    for (const request of unfilledRoutesOf(capability)) {
      const wrong = request.environment.id === undefined && findWrongKind(request);
      if (wrong) return `${wrong.path.join('.')}: ${wrong.message}`;
      needsOf(request, targets);
    }
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/**
 * The routes of a request, in the operator's order, each in the form of a request. A direct request is its
 * own only route. Routes are stored at admission, so a later edit of writ.yaml does not change running work.
 */
export async function routesOf(
  tenant: string,
  sent: JsonObject,
  request: ExecutionRequest | CapabilityCall,
  capabilities: Capabilities,
): Promise<JsonObject[]> {
  if (request.actionType !== 'capability') return [sent];
  const { name } = request.actionPayload;
  const capability = ownValue(capabilities, name);
  if (!capability) {
    const known = Object.keys(capabilities).join(', ') || 'none';
    throw new WritError(
      'invalid_request',
      `actionPayload.name: there is no capability "${name}" (there are: ${known}). Use one of them, or add it to writ.yaml.`,
    );
  }
  const { risk = DEFAULT_RISK, input: schema = NO_INPUT } = capability;
  // Compile first, so that only the validation counts against the main thread's time limit.
  validatorOf(schema);
  const input = await checkInputWithinTime({ owner: tenant }, request.actionPayload.input, schema);
  const values = { operationId: request.operationId, input };
  const { deduplicate, repeatOf, ...call } = sent;
  const checks = operatorAndCallerChecks(capability as JsonObject, sent);
  const flaws = capability.steps
    ? findFlawsOfCallChecks(
        request,
        capability.steps.map((step) => step.name),
      )
    : [];
  if (flaws.length > 0) throw refusal(flaws, 'invalid_request', 'The request');
  try {
    return routeTemplatesOf({ ...capability, ...checks } as typeof capability).map(
      ({ action: typed, fields, route, step }) => {
        // Check now that the checks' placeholders can be filled. Otherwise a misspelt one would be noticed only
        // after the action had its effect.
        assertFillable(fields, values);
        if (step)
          return plannedRouteOf({ action: typed, fields, step }, call, request.operationId, {
            name,
            risk,
            input,
          });
        const filled = fillAction(routeAction.parse(typed), values);
        return asJson({ ...call, ...fields, ...filled, capability: { name, risk, input, route } });
      },
    );
  } catch (error) {
    throw hasCode(error, 'evidence_unavailable') ? new WritError('invalid_request', error.message) : error;
  }
}

/** The checks of a call: those that the operator set, followed by those that the caller added. */
export function operatorAndCallerChecks(operator: JsonObject, caller: JsonObject): JsonObject {
  const joined = (field: string): Json => [operator[field] ?? [], caller[field] ?? []].flat() as Json;
  return { preconditions: joined('preconditions'), expectedEvidence: joined('expectedEvidence') };
}

/** Validates the input, and returns a copy with the schema's defaults applied. */
function checkedInput(given: JsonObject, schema: JsonObject): JsonObject {
  const input = structuredClone(given);
  const fits = validatorOf(schema);
  if (fits(input)) return input;
  throw refusal((fits.errors ?? []).map(flawOf), 'invalid_request', 'The request');
}

// Validate under a time limit: a schema's `pattern` or `format` may backtrack on a caller's text, and
// `uniqueItems` is quadratic.
const checkInputWithinTime = offload(checkedInput, {
  moduleUrl: import.meta.url,
  overLimit: {
    code: 'invalid_request',
    subject: "Checking actionPayload.input against the capability's schema",
    advice: "Send less, or have the operator simplify the schema's patterns.",
  },
});

export function flawOf({ instancePath, params, message = 'does not fit' }: ErrorObject): Flaw {
  const path = ['actionPayload', 'input', ...instancePath.split('/').slice(1)];
  if (params.missingProperty) return { path: [...path, params.missingProperty], message: 'is required' };
  if (params.additionalProperty)
    return { path: [...path, params.additionalProperty], message: 'is an unknown key' };
  return {
    path,
    message: params.allowedValues ? `must be one of ${params.allowedValues.join(', ')}` : message,
  };
}
