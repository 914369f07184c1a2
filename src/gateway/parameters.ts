import { z } from 'zod';
import { parseDuration } from '../shared/duration.js';
import { identifier } from '../shared/fields.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { limits } from '../shared/limits.js';
import type { ApiContext } from './context.js';

/**
 * An integer from 0, which defaults to 0. The OpenAPI type is set by hand because coercion would make it
 * nullable.
 */
export const position = (description: string): z.ZodType<number> =>
  z.coerce.number().int().min(0).default(0).meta({ description, type: 'integer', minimum: 0, default: 0 });

/** A boolean that defaults to false. */
export const flag = (description: string): z.ZodType<boolean> =>
  z.stringbool().default(false).meta({ description, type: 'boolean', default: false });

export const time = (description: string): z.ZodType<string | undefined> =>
  z.iso
    .datetime({ offset: true })
    .transform((given) => new Date(given).toISOString())
    .optional()
    .describe(description);

export const limit = z.coerce
  .number()
  .int()
  .min(1)
  .max(1000)
  .default(50)
  .describe('The maximum number of items to list');

export const listFilter = { all: flag('Also list items that have ended'), limit };

/**
 * A parameter that holds an identifier. Its OpenAPI pattern is set by hand, because the library would append
 * the regular expression's `u` flag to the pattern.
 */
export const identifierParameter = (description: string): z.ZodType<string> =>
  identifier.meta({ description, pattern: z.toJSONSchema(identifier).pattern });

export const user = identifierParameter('The user who owns the secret or profile').optional();

export const wait = (byDefault: string): z.ZodType<string> =>
  z.string().default(byDefault).describe('How long to wait for a change, such as 30s. At most four minutes');

/** The timeout for a long poll. The signal aborts if the caller disconnects. */
export function waitOf(
  context: ApiContext,
  query: { wait: string },
): { timeoutMs: number; signal: AbortSignal } {
  const timeoutMs = Math.min(parseDuration(query.wait, 'wait'), limits.waitMs);
  return { timeoutMs, signal: context.req.raw.signal };
}

export const idempotencyHeader = {
  'Idempotency-Key': z
    .string()
    .optional()
    .describe('A random string. Repeating the call with the same key within a week has no further effect'),
};

/** An id that is the same for every retry of a call. Undefined without an Idempotency-Key header. */
export function idempotencyIdOf(
  context: ApiContext,
  { 'Idempotency-Key': key }: { 'Idempotency-Key'?: string },
  body: object,
): string | undefined {
  const { tenant, tokenId } = context.var.caller;
  return key ? fingerprintOf({ key, tenant, tokenId, path: context.req.path, body }) : undefined;
}
