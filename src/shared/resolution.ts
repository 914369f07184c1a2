import { z } from 'zod';
import { identifier } from './fields.js';
import { jsonBytes } from './json.js';
import { limits } from './limits.js';
import { formatBytes } from './text.js';
import { validate } from './validate.js';

export const resolutionSchema = z
  .strictObject({
    effect: z.enum(['applied', 'partial', 'none']),
    reason: z.string().trim().min(1, 'must say how you know').max(2000),
    by: identifier.optional(),
    result: z
      .record(z.string(), z.json())
      .refine(
        (result) => jsonBytes(result) <= limits.resultBytes,
        `is larger than ${formatBytes(limits.resultBytes)}`,
      )
      .optional(),
  })
  .refine(({ effect, result }) => effect !== 'none' || !result, {
    path: ['result'],
    message: 'cannot go with an effect of none',
  });

/** What a person states about an effect that is unknown, or only reported. */
export type ResolutionRequest = z.output<typeof resolutionSchema>;

export const parseResolution = (given: unknown): ResolutionRequest =>
  validate(resolutionSchema, given, 'invalid_request', 'The resolution');
