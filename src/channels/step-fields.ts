import { z } from 'zod';
import { isObject } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import { chosenBy } from '../shared/validate.js';

export const point = z.strictObject({ x: z.int().min(0).max(100_000), y: z.int().min(0).max(100_000) });
export type Point = z.output<typeof point>;

export const pause = z.int().min(0).max(limits.timeoutMs);

export const screenshotName = z.union(
  [z.literal(true), z.string().regex(/^\w[\w.-]{0,62}$/, 'must be letters, digits, "_", "." or "-"')],
  'must be true, or a name for the file',
);

type Steps<Kinds extends Record<string, z.ZodType<object>>> = z.ZodType<
  z.output<Kinds[keyof Kinds]>[],
  z.input<Kinds[keyof Kinds]>[]
>;

/** The schema for a list of steps, where one key gives each step's kind, as in `{ click: "#buy" }`. */
export function stepList<Kinds extends Record<string, z.ZodType<object>>>(kinds: Kinds): Steps<Kinds> {
  const none = z.never(`needs exactly one of ${Object.keys(kinds).join(', ')}`);
  const step = chosenBy(Object.values(kinds), (given) => {
    const fitting = Object.entries(kinds).filter(([name]) => isObject(given) && name in given);
    return (fitting.length === 1 ? fitting[0]?.[1] : none) as z.ZodType<z.output<Kinds[keyof Kinds]>>;
  });
  return z
    .array(step)
    .max(limits.steps)
    .refine(
      (steps) => steps.filter((item) => isObject(item) && 'screenshot' in item).length <= limits.screenshots,
      `takes more than ${limits.screenshots} screenshots`,
    ) as Steps<Kinds>;
}
