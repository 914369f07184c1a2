import { jsonpath } from 'json-p3';
import { z } from 'zod';
import type { Action } from '../channels/actions.js';
import { messageOf } from '../shared/errors.js';
import { type Flaw, findString } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { findPlaceholderOf, stepReferencesIn } from '../shared/placeholder-syntax.js';
import { type Check, routeAction } from './check.js';
import { findMisplacedPlaceholder } from './placeholders.js';
import { routeFields } from './request.js';
import { templatesOf } from './templates.js';

// The `steps` of a capability in writ.yaml, and the mistakes that `writ up` finds in them.

const stepName = z
  .string()
  .regex(/^[A-Za-z][\w-]{0,31}$/, 'must be a letter, and then up to 31 letters, digits, "_" or "-"')
  .refine((name) => !/^undo(-\d+)?$/.test(name), 'is the name of an undo; choose another');

const step = z.strictObject({ name: stepName, action: routeAction, ...routeFields });

export const stepsSchema = z
  .array(step)
  .min(1, 'lists no step')
  .max(limits.capabilitySteps, `has more than ${limits.capabilitySteps} steps; split the capability`);

type Step = z.output<typeof step>;
type Shared = Pick<Step, 'preconditions' | 'expectedEvidence' | 'recovery' | 'environment'>;

/** The mistakes in a capability's steps, and in the fields that the capability sets beside them. */
export function findStepFlaws(steps: Step[], shared: Shared): Flaw[] {
  const names = steps.map(({ name }) => name);
  const flaws = steps.flatMap((one, index) =>
    findFlawsOfStep(one, names, index).map(({ path, message }) => ({
      path: ['steps', index, ...path],
      message,
    })),
  );
  if (Object.keys(shared.recovery).length > 0)
    flaws.push({ path: ['recovery'], message: 'cannot go with steps; give each step its own' });
  if ([shared, ...steps].some(({ environment }) => environment.id !== undefined))
    flaws.push({ path: ['steps'], message: 'cannot run in a persistent environment; drop environment.id' });
  return [...flaws, ...findFlawsOfCallChecks(shared, names)];
}

/** Checks of the whole call run before the first step and after the last, and may read only what has run by then. */
export function findFlawsOfCallChecks(
  { preconditions, expectedEvidence }: { preconditions: Check[]; expectedEvidence: Check[] },
  names: string[],
): Flaw[] {
  return templatesOf({ preconditions, expectedEvidence, recovery: {} }).flatMap((template) =>
    findBadReferences(template, names, template.hasResult ? names.length : 0),
  );
}

function findFlawsOfStep(one: Step, names: string[], index: number): Flaw[] {
  const { name, action, expectedEvidence, recovery } = one;
  const flaws = templatesOf(one, action).flatMap((template) =>
    findBadReferences(template, names, template.hasResult ? index + 1 : index),
  );
  if (names.indexOf(name) < index)
    flaws.push({ path: ['name'], message: `is the name of an earlier step; give each step its own` });
  const ownResult = findPlaceholderOf('$', { action });
  if (ownResult)
    flaws.push({
      path: ownResult,
      message: 'has no result yet; write {{input.path}} or {{steps.NAME.path}}',
    });
  if (action.actionType === 'person' && expectedEvidence.length === 0)
    flaws.push({
      path: ['expectedEvidence'],
      message: "needs a check, since a person's word verifies nothing",
    });
  const lookupId = findPlaceholderOf('operationId', { recovery: { lookup: recovery.lookup } });
  if (lookupId && action.actionType !== 'person' && !findPlaceholderOf('operationId', action))
    flaws.push({
      path: lookupId,
      message:
        "looks for {{operationId}}, which the step's action never sends, so it could never match; send it there, or look for something that is sent",
    });
  return flaws;
}

/** Finds a `{{steps.NAME.path}}` that is misplaced, or that names none of the first `done` steps. */
function findBadReferences(
  { path, action, whole }: { path: PropertyKey[]; action: Action; whole: unknown },
  names: string[],
  done: number,
): Flaw[] {
  const misplaced = findMisplacedPlaceholder(action, (text) => stepReferencesIn(text).length > 0);
  if (misplaced) return [{ path, message: misplaced.message }];
  let message: string | undefined;
  const below = findString(whole, (text) =>
    stepReferencesIn(text).some((reference) => {
      const why = whyUnreadable(reference, names, done);
      if (why) message = `{{${reference.placeholder}}} ${why}`;
      return why;
    }),
  );
  return below && message ? [{ path: [...path, ...below], message }] : [];
}

function whyUnreadable(
  { name, path }: { name: string; path: string },
  names: string[],
  done: number,
): string | undefined {
  if (!names.includes(name)) return `names no step (there are: ${names.join(', ')})`;
  if (names.indexOf(name) >= done) return `reads ${name}, which has not run by then; name an earlier step`;
  if (path === '$') return `names no part of the result; write a path, such as {{steps.${name}.body.id}}`;
  try {
    jsonpath.compile(path);
    return undefined;
  } catch (error) {
    return `is not a path: ${messageOf(error)}`;
  }
}
