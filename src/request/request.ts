import { z } from 'zod';
import {
  type Action,
  actionSchema,
  actionTypes,
  actionTypesWith,
  needsOfAction,
} from '../channels/actions.js';
import { workspaceGlob } from '../channels/workspace-fields.js';
import { identifier, tenantName } from '../shared/fields.js';
import { findString, isLargerThan, isObject, type Json, type JsonObject } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { findPlaceholderOf } from '../shared/placeholder-syntax.js';
import type { Actor, Identity } from '../shared/record.js';
import type { Grant } from '../shared/ticket.js';
import { refusal, tooManyValues, validate } from '../shared/validate.js';
import { type Check, checkList } from './check.js';
import { budgetSchema, environmentSchema } from './environment.js';
import { type Binding, createsEnvironment, findMisuse, findWrongKind } from './persistent-environment.js';
import { recoverySchema } from './recovery.js';
import { findStrayStepReference } from './templates.js';

const checks = checkList.default([]);

const callerFields = {
  operationId: identifier,
  operationIdGenerated: z.boolean().optional(),
  runId: identifier.optional(),
  identity: z
    .strictObject({
      tenant: tenantName.optional(),
      subject: identifier.optional(),
      onBehalfOf: identifier.optional(),
    })
    .default({}),
  // Checked at admission, so that a bad ticket gives a rejected operation instead of a malformed-request
  // error.
  authorizationTicket: z.unknown().optional(),
};

/** The fields that say how an action runs. For a capability, the operator sets all of them. */
export const routeFields = {
  environment: environmentSchema.prefault({}),
  resourceBudget: budgetSchema.prefault({}),
  timeoutMs: z.int().min(1).max(limits.timeoutMs).default(600_000),
  artifacts: z.array(workspaceGlob).max(limits.artifactGlobs).default([]),
  preconditions: checks,
  expectedEvidence: checks,
  recovery: recoverySchema.default({}),
};

const requestFields = { ...callerFields, ...routeFields, compensates: identifier.optional() };

const directTypes = actionTypesWith('any', 'request-only');

const routeSchema = actionSchema(actionTypes, requestFields, [...directTypes, 'capability']).refine(
  (request) => request.actionType !== 'verify' || request.expectedEvidence.length > 0,
  {
    path: ['expectedEvidence'],
    message: 'needs at least one check when there is no action',
  },
);

/**
 * Whether the action could send `text`. False only if that is certain: a command or an artifact could send
 * anything.
 */
function maySend(action: Action, text: string): boolean {
  const { sandbox, inputs } = needsOfAction(action);
  if (sandbox || inputs.length > 0) return true;
  const { actionPayload } = action;
  const body = 'body' in actionPayload ? actionPayload.body : undefined;
  const decoded =
    isObject(body) && 'base64' in body ? Buffer.from(String(body.base64), 'base64').toString() : undefined;
  const spellings = [text, encodeURIComponent(text)];
  // Search the payload's JSON text too, since an id of digits may be sent as a number.
  const sent = [actionPayload, JSON.stringify(actionPayload), decoded];
  return findString(sent, (part) => spellings.some((spelling) => part.includes(spelling))) !== undefined;
}

const directSchema = routeSchema.superRefine((request, context) => {
  const { actionPayload, preconditions, expectedEvidence, recovery } = request;
  const isKindKnown = request.environment.id === undefined || createsEnvironment(request);
  const misuse = findMisuse(request) ?? (isKindKnown ? findWrongKind(request) : undefined);
  if (misuse) context.addIssue({ code: 'custom', ...misuse });
  // Refuse {{operationId}} in a direct request's action. It would be sent literally, so the lookup would miss
  // the effect and the action would be repeated.
  const literal = recovery.lookup && findPlaceholderOf('operationId', { actionPayload });
  if (literal)
    context.addIssue({
      code: 'custom',
      message: "an action's own {{operationId}} is not filled in; write the id itself",
      path: literal,
    });
  const lookupIdPath =
    !literal && findPlaceholderOf('operationId', { recovery: { lookup: recovery.lookup } });
  if (lookupIdPath && !maySend(request, request.operationId))
    context.addIssue({
      code: 'custom',
      message:
        'looks for the operationId, which the action never sends, so it could never match; choose an operationId, and write it into the action',
      path: lookupIdPath,
    });
  const templated = (list: Check[]): (Check | undefined)[] =>
    list.map((check) => (check.literal ? undefined : check));
  const path = findPlaceholderOf('input', {
    preconditions: templated(preconditions),
    expectedEvidence: templated(expectedEvidence),
    recovery,
  });
  if (path) context.addIssue({ code: 'custom', message: 'only a capability has an {{input}}', path });
});

const operatorOnly = z.never('is for the operator to set, in the capability').optional();

const capabilityCallSchema = z.strictObject({
  ...callerFields,
  actionType: z.literal('capability'),
  actionPayload: z.strictObject({
    name: z.string().max(300),
    input: z.record(z.string(), z.json()).default({}),
  }),
  deduplicate: z.boolean().optional(),
  repeatOf: identifier.optional(),
  compensates: identifier.optional(),
  ...Object.fromEntries(Object.keys(routeFields).map((field) => [field, operatorOnly])),
  // The caller may add checks, because they can only make the call stricter.
  preconditions: checks,
  expectedEvidence: checks,
});

/**
 * The shape of a request file, used only to generate its JSON Schema. The CLI supplies a missing operationId.
 */
export const requestFileShape = (): z.ZodType =>
  z.union([
    actionSchema(directTypes, { ...requestFields, operationId: identifier.optional() }),
    capabilityCallSchema.partial({ operationId: true }),
  ]);

/** The capability call that a route was built from. */
export interface CapabilityUse {
  name: string;
  risk: Grant['risk'];
  input: Json;
  /** Set only if the capability has several routes. */
  route?: { name: string; cost: number };
  /** Set only if the capability has steps. */
  step?: StepUse;
}

/** Which step a route runs or undoes. */
export interface StepUse {
  name: string;
  isUndo?: boolean;
  /** The operationId of the call, which is what `{{operationId}}` means in each of its steps. */
  callId: string;
  /** The action with its placeholders. */
  action: Action;
  /** Whether the step's evidence includes checks of the whole call. */
  checksCall?: boolean;
  /** Once the step is about to run: the values from the results of steps, by placeholder. */
  known?: JsonObject;
  /** In the undo of a whole call: the key of the step's operation. */
  undoes?: string;
}

/**
 * A validated request with defaults applied. Fingerprints are computed from the request as sent, not from
 * this.
 */
export type ExecutionRequest = z.output<typeof routeSchema> & {
  capability?: CapabilityUse;
  binding?: Binding;
};
export type CapabilityCall = z.output<typeof capabilityCallSchema>;

/** A request for a ticket. `sent` is the request as the caller wrote it, without any ticket. */
export interface TicketRequest {
  sent: JsonObject;
  request: ExecutionRequest | CapabilityCall;
  identity: Identity;
  actor: Actor;
  ttlSeconds: number;
}

/** Validates a request as a caller sent it, and applies the defaults. Throws `invalid_request`. */
export function parseRequest(sent: unknown): ExecutionRequest | CapabilityCall {
  if (isLargerThan(sent, { values: limits.requestValues })) throw tooManyValues('The request');
  const isCall = isObject(sent) && sent.actionType === 'capability';
  return validate(isCall ? capabilityCallSchema : directSchema, sent, 'invalid_request', 'The request');
}

/**
 * Parses a route: a request in the form that runs, after `routesOf` has replaced a capability call by one of
 * the capability's actions. `capability` and `binding` were added by Writ, so they are not validated.
 */
export function parseRoute({ capability, binding, ...route }: Record<string, unknown>): ExecutionRequest {
  const what = capability ? 'With this input, the capability' : 'The request';
  const request = {
    ...validate(routeSchema, route, 'invalid_request', what),
    capability: capability as CapabilityUse | undefined,
    binding: binding as Binding,
  };
  const stray = !request.capability?.step && findStrayStepReference(request);
  if (stray) throw refusal([stray], 'invalid_request', what);
  return request;
}
