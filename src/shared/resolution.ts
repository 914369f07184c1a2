import { z } from 'zod';
import { identifier } from './fields.js';
import { jsonBytes } from './json.js';
import { limits } from './limits.js';
import type { Outcome } from './outcome.js';
import { formatBytes, oneLine } from './text.js';
import { validate } from './validate.js';

export const rulingSchema = z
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
export type Ruling = z.output<typeof rulingSchema>;

export const parseRuling = (given: unknown): Ruling =>
  validate(rulingSchema, given, 'invalid_request', 'The resolution');

/** An effect of `applied` goes on to the evidence checks, as it would if the action had reported it. */
export function outcomeOfRuling({ effect, reason, result }: Ruling, who: string): Outcome {
  const summary = `Resolved as ${effect} by ${oneLine(who, 80)}`;
  if (effect === 'applied') return { effect, summary, ranToEnd: true, result };
  const next = effect === 'none' ? 'Send it again under a new operationId' : 'Finish or undo it';
  const message = `A person found its effect to be ${effect} (${oneLine(reason, 300)}). ${next}.`;
  return { effect, summary, ranToEnd: false, result, error: { code: 'resolved_by_hand', message } };
}
