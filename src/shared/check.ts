import { jsonpath } from 'json-p3';
import { z } from 'zod';
import { type Action, type ActionType, actionSchema, actionTypes, needsOfAction } from './actions/index.js';
import { messageOf } from './errors.js';
import { fileTree } from './fields.js';
import { limits } from './limits.js';
import { findUnsafePlaceholder, hasPlaceholder } from './placeholders.js';

function compiles(what: string, compile: (source: string) => unknown): z.ZodString {
  return z.string().superRefine((source, context) => {
    try {
      compile(source);
    } catch (error) {
      context.addIssue({ code: 'custom', message: `is not ${what}: ${messageOf(error)}` });
    }
  });
}

const bound = z.union(
  [z.number(), z.string().regex(/^-?\d+(\.\d+)?$|^\{\{.*\}\}$/, 'must be a number')],
  'must be a number',
);

const conditions = z
  .strictObject({
    equals: z.json().optional(),
    contains: z.json().optional(),
    matches: compiles('a regular expression', RegExp).optional(),
    exists: z.boolean().optional(),
    gte: bound.optional(),
    lte: bound.optional(),
  })
  .refine((given) => Object.keys(given).length > 0, 'needs at least one condition');

const expectation = z.union(
  [z.string(), z.number(), z.boolean(), z.null(), conditions],
  'must be a scalar, or an object with equals, contains, matches, exists, gte or lte',
);

const expectations = z
  .record(
    compiles('a JSONPath such as $.exitCode', (path) => jsonpath.compile(path)).refine(
      (path) => !hasPlaceholder(path),
      'a {{placeholder}} cannot be part of a path; put it in the value',
    ),
    expectation,
  )
  .refine((given) => Object.keys(given).length > 0, 'needs at least one expectation');

/** An action whose payload may hold placeholders. */
function templated(types: ActionType[]): z.ZodType<Action> {
  return actionSchema(types, {}).superRefine((action, context) => {
    const flaw = findUnsafePlaceholder(action);
    if (flaw)
      context.addIssue({ code: 'custom', message: flaw.message, path: ['actionPayload', ...flaw.path] });
  });
}

const ONLY_AS_REQUEST: ActionType[] = ['verify', 'environment', 'template', 'process'];
const routeTypes = actionTypes.filter((type) => !ONLY_AS_REQUEST.includes(type));

export const routeAction = templated(routeTypes);
/** A probe, an undo or a cancel. */
export const templatedAction = templated(routeTypes.filter((type) => type !== 'person'));

const checkFields = z.strictObject({
  name: z.string().min(1).max(200).optional(),
  probe: templatedAction,
  expect: expectations,
  withinMs: z.int().min(0).max(limits.timeoutMs).default(0),
  files: fileTree(limits.workspaceFiles).default({}),
});

export type Check = z.output<typeof checkFields>;

/** Whether a probe of a target only reads is for that target's settings to say, at admission. */
function assertHarmless({ probe, files }: Check, context: z.RefinementCtx): void {
  const refuse = (message: string, field: string): void =>
    context.addIssue({ code: 'custom', message, path: [field] });
  // A shell probe is harmless because it gets a throwaway view of the workspace.
  if (probe.actionType === 'shell') {
    if (probe.actionPayload.background) refuse('must run to its end; drop `background`', 'probe');
    return;
  }
  const writes =
    probe.actionType === 'sql' ? probe.actionPayload.write : needsOfAction(probe).sandbox === 'write';
  if (writes) refuse('must not change anything', 'probe');
  if (probe.actionType === 'browser' && !('goto' in (probe.actionPayload.steps[0] ?? {})))
    refuse('must begin with goto: a page that is already open is no fresh reading', 'probe');
  if (Object.keys(files).length > 0) refuse('is only for a shell probe', 'files');
}

export const checkSchema = checkFields.superRefine(assertHarmless);
export const checkList = z.array(checkSchema).max(limits.checks);
export const lookupSchema = checkFields
  .extend({ absent: expectations.optional() })
  .superRefine(assertHarmless);

export type Lookup = z.output<typeof lookupSchema>;
export type Conditions = z.output<typeof conditions>;
export type Expectations = z.output<typeof expectations>;
