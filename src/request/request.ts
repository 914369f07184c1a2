import { z } from 'zod';
import {
  type Action,
  actionSchema,
  actionTypes,
  actionTypesWith,
  needsOfAction,
} from '../channels/actions.js';
import { identifier, tenantName, workspaceGlob } from '../shared/fields.js';
import { findString, isLargerThan, isObject, type Json, type JsonObject } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { findPlaceholderOf } from '../shared/placeholder-syntax.js';
import type { Actor, Identity } from '../shared/record.js';
import type { Grant } from '../shared/ticket.js';
import { tooManyValues, validate } from '../shared/validate.js';
import { type Check, checkList } from './check.js';
import { budgetSchema, environmentSchema } from './environment.js';
import { type Binding, createsEnvironment, findMisuse, findWrongKind } from './persistent-environment.js';
import { recoverySchema } from './recovery.js';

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
  // Judged at admission, so that a bad ticket is a rejection and not a malformed request.
  authorizationTicket: z.unknown().optional(),
};

/** How an action is carried out. For a capability, the operator says all this. */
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

/** False only where it is certain. A command, or a body from an artifact, could send anything. */
function maySend(action: Action, text: string): boolean {
  const { sandbox, inputs } = needsOfAction(action);
  if (sandbox || inputs.length > 0) return true;
  const { actionPayload } = action;
  const body = 'body' in actionPayload ? actionPayload.body : undefined;
  const decoded =
    isObject(body) && 'base64' in body ? Buffer.from(String(body.base64), 'base64').toString() : undefined;
  const spellings = [text, encodeURIComponent(text)];
  // As JSON too, since an id of digits may be sent as a number.
  const sent = [actionPayload, JSON.stringify(actionPayload), decoded];
  return findString(sent, (part) => spellings.some((one) => part.includes(one))) !== undefined;
}

const directSchema = routeSchema.superRefine((request, context) => {
  const { actionPayload, preconditions, expectedEvidence, recovery } = request;
  const isKindKnown = request.environment.id === undefined || createsEnvironment(request);
  const misuse = findMisuse(request) ?? (isKindKnown ? findWrongKind(request) : undefined);
  if (misuse) context.addIssue({ code: 'custom', ...misuse });
  // Sent as it stands, it would make the lookup miss the effect, and so bring a second one.
  const literal = recovery.lookup && findPlaceholderOf('operationId', { actionPayload });
  if (literal)
    context.addIssue({
      code: 'custom',
      message: "an action's own {{operationId}} is not filled in; write the id itself",
      path: literal,
    });
  const byId = !literal && findPlaceholderOf('operationId', { recovery: { lookup: recovery.lookup } });
  if (byId && !maySend(request, request.operationId))
    context.addIssue({
      code: 'custom',
      message:
        'looks for the operationId, which the action never sends, so it could never match; choose an operationId, and write it into the action',
      path: byId,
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
    name: z.string().max(200),
    input: z.record(z.string(), z.json()).default({}),
  }),
  deduplicate: z.boolean().optional(),
  repeatOf: identifier.optional(),
  ...Object.fromEntries(Object.keys(routeFields).map((field) => [field, operatorOnly])),
  // More checks can only make it stricter.
  preconditions: checks,
  expectedEvidence: checks,
});

/** Only for its JSON Schema. A file may leave its operationId to the CLI. */
export const requestFileShape = (): z.ZodType =>
  z.union([
    actionSchema(directTypes, { ...requestFields, operationId: identifier.optional() }),
    capabilityCallSchema.partial({ operationId: true }),
  ]);

export interface CapabilityUse {
  name: string;
  risk: Grant['risk'];
  input: Json;
  /** Where the capability has several. */
  route?: { name: string; cost: number };
}

/** An action and all that goes with it, with defaults applied. Fingerprints are taken of the request as sent. */
export type ExecutionRequest = z.output<typeof routeSchema> & {
  capability?: CapabilityUse;
  binding?: Binding;
};
export type CapabilityCall = z.output<typeof capabilityCallSchema>;

/** A request for a ticket. `sent` is the request as typed, less any ticket. */
export interface TicketOrder {
  sent: JsonObject;
  request: ExecutionRequest | CapabilityCall;
  identity: Identity;
  actor: Actor;
  ttlSeconds: number;
}

export function parseRequest(sent: unknown): ExecutionRequest | CapabilityCall {
  if (isLargerThan(sent, { values: limits.requestValues })) throw tooManyValues('The request');
  const isCall = isObject(sent) && sent.actionType === 'capability';
  return validate(isCall ? capabilityCallSchema : directSchema, sent, 'invalid_request', 'The request');
}

/** One of the routes that `routesOf` gave. */
export function parseRoute({ capability, binding, ...route }: Record<string, unknown>): ExecutionRequest {
  const what = capability ? 'With this input, the capability' : 'The request';
  return {
    ...validate(routeSchema, route, 'invalid_request', what),
    capability: capability as CapabilityUse,
    binding: binding as Binding,
  };
}
