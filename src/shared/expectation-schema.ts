import { jsonpath } from 'json-p3';
import { z } from 'zod';
import { messageOf } from './errors.js';
import { hasPlaceholder } from './placeholder-syntax.js';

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

export const jsonPath = compiles('a JSONPath such as $.exitCode', (path) => jsonpath.compile(path)).refine(
  (path) => !hasPlaceholder(path),
  'a {{placeholder}} cannot be part of a path; put it in the value',
);

export const expectations = z
  .record(jsonPath, expectation)
  .refine((given) => Object.keys(given).length > 0, 'needs at least one expectation');

export type Conditions = z.output<typeof conditions>;
export type Expectations = z.output<typeof expectations>;
