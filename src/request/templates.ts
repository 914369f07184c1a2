import { type Action, needsOfAction } from '../channels/actions.js';
import { type Flaw, findString } from '../shared/json.js';
import { stepReferencesIn } from '../shared/placeholder-syntax.js';
import type { Check } from './check.js';
import type { Recovery } from './recovery.js';

/** A part of a request whose placeholders Writ fills: an action, or a check with its probe. */
interface Template {
  path: PropertyKey[];
  action: Action;
  /** The action, or the check. */
  whole: unknown;
  /** Whether the part runs after the request's action, and so can read its result. */
  hasResult: boolean;
}

interface Templated {
  preconditions: Check[];
  expectedEvidence: Check[];
  recovery: Recovery;
}

/** Every part of a request's checks and recovery that may hold placeholders. Pass `action` for a capability. */
export function templatesOf(
  { preconditions, expectedEvidence, recovery: { lookup, compensation, cancel } }: Templated,
  action?: Action,
): Template[] {
  const ofAction = (given: Action | undefined, hasResult: boolean, ...path: PropertyKey[]): Template[] =>
    given ? [{ path, action: given, whole: { actionPayload: given.actionPayload }, hasResult }] : [];
  const ofCheck = (
    check: Pick<Check, 'probe' | 'literal'> | undefined,
    hasResult: boolean,
    ...path: PropertyKey[]
  ): Template[] =>
    check && !check.literal
      ? [{ path, action: check.probe, whole: { ...check, name: undefined, files: undefined }, hasResult }]
      : [];
  return [
    ...ofAction(action, false, 'action'),
    ...preconditions.flatMap((check, at) => ofCheck(check, false, 'preconditions', at)),
    ...expectedEvidence.flatMap((check, at) => ofCheck(check, true, 'expectedEvidence', at)),
    ...ofCheck(lookup, false, 'recovery', 'lookup'),
    ...ofAction(cancel?.action, true, 'recovery', 'cancel', 'action'),
    ...ofCheck(cancel?.confirm, true, 'recovery', 'cancel', 'confirm'),
    ...ofAction(compensation, true, 'recovery', 'compensation'),
    ...(compensation?.expectedEvidence ?? []).flatMap((check, at) =>
      ofCheck(check, true, 'recovery', 'compensation', 'expectedEvidence', at),
    ),
  ];
}

/**
 * Finds a `{{steps.NAME.path}}` where there are no steps, since it would be sent literally. A sandboxed action
 * is exempt, because other tools use the same spelling.
 */
export function findStrayStepReference(fields: Templated, action?: Action): Flaw | undefined {
  for (const template of templatesOf(fields, action)) {
    const { actionPayload } = template.action;
    if (needsOfAction(template.action).sandbox) continue;
    if (findString(actionPayload, (text) => stepReferencesIn(text).length > 0))
      return { path: template.path, message: 'only a capability with `steps` has a {{steps.NAME.path}}' };
  }
  return undefined;
}
