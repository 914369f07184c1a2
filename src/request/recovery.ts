import { z } from 'zod';
import { findPlaceholderOf } from '../shared/placeholder-syntax.js';
import { checkSchema, compensationSchema, lookupSchema, templatedAction } from './check.js';

/**
 * A request's `recovery`: how to find out whether a lost write happened (`lookup`), how to undo the effect
 * (`compensation`), and how to stop a remote job that the action started (`cancel`).
 */
export const recoverySchema = z.strictObject({
  lookup: lookupSchema
    .superRefine((lookup, context) => {
      const path = findPlaceholderOf('$', lookup);
      const message = "a lookup cannot use the action's result, which is what was lost; use {{operationId}}";
      if (path) context.addIssue({ code: 'custom', message, path });
    })
    .optional(),
  compensation: compensationSchema.optional(),
  cancel: z.strictObject({ action: templatedAction, confirm: checkSchema }).optional(),
});

export type Recovery = z.output<typeof recoverySchema>;
