import { z } from 'zod';
import { parseDuration } from '../shared/duration.js';
import { identifier } from '../shared/fields.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { limits } from '../shared/limits.js';
import type { ApiContext } from './context.js';

/** A whole number from 0 on. Coercion also takes null, which a query cannot hold, so the type is stated. */
export const position = (description: string): z.ZodType<number> =>
  z.coerce.number().int().min(0).default(0).meta({ description, type: 'integer', minimum: 0, default: 0 });

/** False unless it is given. */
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
  .describe('How many to list at most');

export const listFilter = { all: flag('Also list those that have ended'), limit };

/** The pattern is stated, because the library would write the expression's `u` flag into it. */
export const identifierParameter = (description: string): z.ZodType<string> =>
  identifier.meta({ description, pattern: z.toJSONSchema(identifier).pattern });

export const user = identifierParameter('The user that it belongs to').optional();

export const wait = (byDefault: string): z.ZodType<string> =>
  z.string().default(byDefault).describe('How long to wait for news, such as 30s. At most four minutes');

/** How long the caller will wait. The wait ends early if the caller hangs up. */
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
    .describe('A random text. The same call under it again, within a week, does nothing more'),
};

/** Names one call across its retries. Undefined without an Idempotency-Key header. */
export function idempotencyIdOf(
  context: ApiContext,
  { 'Idempotency-Key': key }: { 'Idempotency-Key'?: string },
  body: object,
): string | undefined {
  const { tenant, tokenId } = context.var.caller;
  return key ? fingerprintOf({ key, tenant, tokenId, path: context.req.path, body }) : undefined;
}
