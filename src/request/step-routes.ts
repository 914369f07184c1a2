import { asJson, isObject, type Json, type JsonObject, mapStrings } from '../shared/json.js';
import { ANY_PLACEHOLDER, stepReferenceOf } from '../shared/placeholder-syntax.js';
import type { Requester } from '../shared/threads/offload.js';
import { routeAction } from './check.js';
import { fillActionWithinTime, resolvePlaceholdersWithinTime } from './fill-within-time.js';
import { parseRouteWithinTime } from './parse-within-time.js';
import { fillAction, type PlaceholderValues } from './placeholders.js';
import type { CapabilityUse, StepUse } from './request.js';
import { templatesOf } from './templates.js';

// A call of a capability with steps has one route for each step, and one for each step's undo. Policy, the
// ticket and an approval cover them all, as they cover the alternative routes of any other capability.

/** A step as written in writ.yaml. */
interface WrittenStep {
  name: string;
  action: unknown;
}

export interface StepTemplate {
  action: unknown;
  fields: JsonObject;
  step: Pick<StepUse, 'name' | 'isUndo' | 'checksCall'>;
}

export const stepUseOf = (route: JsonObject | undefined): StepUse | undefined =>
  (route?.capability as CapabilityUse | undefined)?.step;

const listOf = (checks: Json | undefined): Json[] => (Array.isArray(checks) ? checks : []);

/**
 * The steps in order, and then their undos. `shared` has the capability's own fields. Its preconditions run
 * with the first step, and its evidence checks with the last.
 */
export function stepTemplatesOf(steps: WrittenStep[], shared: JsonObject): StepTemplate[] {
  const { preconditions, expectedEvidence, ...defaults } = shared;
  const forward = steps.map(({ name, action, ...written }, index): StepTemplate => {
    const own: JsonObject = written;
    const callChecks = index === steps.length - 1 ? listOf(expectedEvidence) : [];
    const checks = {
      preconditions: [...(index === 0 ? listOf(preconditions) : []), ...listOf(own.preconditions)],
      expectedEvidence: [...listOf(own.expectedEvidence), ...callChecks].map((check) =>
        isObject(check) && check.literal ? check : withOwnResultAsDollar(check, name),
      ),
      recovery: withOwnResultAsDollar(own.recovery, name),
    };
    const step = { name, checksCall: callChecks.length > 0 || undefined };
    return { action, fields: { ...defaults, ...own, ...checks }, step };
  });
  return [...forward, ...forward.flatMap(undoTemplateOf)];
}

/** A step may name its own result as a later step would. This respells that as `{{$.path}}`. */
function withOwnResultAsDollar<T>(template: T, own: string): T {
  return mapStrings(template, (text) =>
    text.replace(ANY_PLACEHOLDER, (whole, placeholder: string) => {
      const reference = stepReferenceOf(placeholder);
      return reference?.name === own ? `{{${reference.path}}}` : whole;
    }),
  );
}

function undoTemplateOf({ fields, step: { name } }: StepTemplate): StepTemplate[] {
  const { recovery, environment, resourceBudget, timeoutMs } = fields;
  if (!isObject(recovery) || !isObject(recovery.compensation)) return [];
  const { expectedEvidence, ...action } = recovery.compensation as JsonObject;
  const own = { environment, resourceBudget, timeoutMs, preconditions: [], expectedEvidence };
  return [{ action, fields: own, step: { name, isUndo: true } }];
}

/**
 * The route of a step or an undo, as policy and an approver see it: the input is filled in, and the results
 * of steps are still placeholders.
 */
export function plannedRouteOf(
  { action: written, fields, step }: StepTemplate,
  { runId, identity, operationIdGenerated }: JsonObject,
  operationId: string,
  use: CapabilityUse,
): JsonObject {
  const action = routeAction.parse(written);
  return asJson({
    operationId,
    // An undo is never refused for being the same as another write in doubt.
    operationIdGenerated: step.isUndo ? undefined : operationIdGenerated,
    runId,
    identity,
    ...fields,
    ...fillAction(action, { operationId, input: use.input, isPlan: true }),
    capability: { ...use, step: { ...step, callId: operationId, action } },
  });
}

/**
 * Fills a planned route with the results of the steps so far, by name. Throws `evidence_unavailable` if a
 * result lacks a value. The action is filled from its template, so no inserted value is ever read as a placeholder.
 */
export async function filledRouteOf(
  requester: Requester,
  route: JsonObject,
  results: JsonObject,
): Promise<JsonObject> {
  const request = await parseRouteWithinTime(route);
  const { capability } = request;
  const step = capability?.step;
  if (!step) throw new Error('The route is not a step');
  // The step's undo is filled when it runs, from a route of its own.
  const parts = templatesOf(
    { ...request, recovery: { ...request.recovery, compensation: undefined } },
    step.action,
  );
  const known = await resolvePlaceholdersWithinTime(
    requester,
    parts.map(({ whole }) => whole),
    results,
    step.isUndo ? step.name : undefined,
  );
  const values: PlaceholderValues = { operationId: step.callId, input: capability.input, known };
  const action = await fillActionWithinTime(requester, step.action, values);
  return asJson({ ...route, ...action, capability: { ...capability, step: { ...step, known } } });
}
