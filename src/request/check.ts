import { z } from 'zod';
import {
  type Action,
  type ActionType,
  actionSchema,
  actionTypesWith,
  needsOfAction,
} from '../channels/actions.js';
import { fileTree } from '../channels/workspace-fields.js';
import { expectations, jsonPath } from '../shared/expectation-schema.js';
import { limits } from '../shared/limits.js';
import { findUnsafePlaceholder } from './placeholders.js';

/** An action whose payload may hold placeholders. */
function templated<Shape extends z.ZodRawShape>(
  types: ActionType[],
  shape: Shape,
): z.ZodType<Action & z.output<z.ZodObject<Shape>>> {
  return actionSchema(types, shape).superRefine((action, context) => {
    const flaw = findUnsafePlaceholder(action);
    if (flaw)
      context.addIssue({ code: 'custom', message: flaw.message, path: ['actionPayload', ...flaw.path] });
  });
}

/** The action types that can be a probe, a compensation or a cancel. */
const auxiliaryTypes = actionTypesWith('any');

/** The action of a capability's route. */
export const routeAction: z.ZodType<Action> = templated(actionTypesWith('any', 'route-only'), {});
/** The action of a probe or a cancel. */
export const templatedAction: z.ZodType<Action> = templated(auxiliaryTypes, {});

const checkFields = z.strictObject({
  name: z.string().min(1).max(200).optional(),
  probe: templatedAction,
  /**
   * Searches the list at the path `in` for one item that meets `where`. `expect` sees that item as `$.body`.
   */
  find: z.strictObject({ in: jsonPath, where: expectations }).optional(),
  expect: expectations,
  withinMs: z.int().min(0).max(limits.timeoutMs).default(0),
  files: fileTree(limits.workspaceFiles).default({}),
  /** With `copy`, a shell probe gets a copy of the workload's home, and its programs last on PATH. Default: `fresh`. */
  home: z.enum(['fresh', 'copy']).optional(),
  /** If true, `{{...}}` in the check is ordinary text, not a placeholder. */
  literal: z.boolean().optional(),
});

export type Check = z.output<typeof checkFields>;

/**
 * Refuses a probe that could change something. A probe of a target is checked again at admission, against the
 * target's `reads`.
 */
function assertReadOnly(
  { probe, files, home }: Pick<Check, 'probe' | 'files' | 'home'>,
  context: z.RefinementCtx,
): void {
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
  if (home) refuse('is only for a shell probe', 'home');
}

export const checkSchema = checkFields.superRefine(assertReadOnly);
export const checkList = z.array(checkSchema).max(limits.checks);
/**
 * `recovery.lookup`: a check that finds out whether a write in doubt happened. `expect` describes the probe's
 * result if the write happened, and `absent` describes the result if it did not.
 */
export const lookupSchema = checkFields
  .omit({ literal: true })
  .extend({ expect: expectations.optional(), absent: expectations.optional() })
  .refine(({ expect, find }) => expect || find, {
    path: ['expect'],
    message: 'is required, unless there is a `find`',
  })
  .superRefine(assertReadOnly);
/** `recovery.compensation`: the action that undoes the request's effect, and its own checks. */
export const compensationSchema = templated(auxiliaryTypes, { expectedEvidence: checkList.optional() });

export type Lookup = z.output<typeof lookupSchema>;
