import { z } from 'zod';
import { identifier } from '../shared/fields.js';
import { limits } from '../shared/limits.js';
import { roles } from '../shared/record.js';
import { formatBytes } from '../shared/text.js';

export const revocation = z
  .strictObject({ ticket: z.string().optional(), ticketId: identifier.optional() })
  .refine(({ ticket, ticketId }) => !ticket !== !ticketId, 'needs exactly one of ticket and ticketId');

export const tokenRequest = z.strictObject({ role: z.enum(roles), name: identifier.optional() });

export const rotation = z
  .strictObject({ key: z.enum(['ticket', 'audit']).default('ticket'), revoke: z.boolean().default(false) })
  .refine(({ key, revoke }) => key === 'ticket' || !revoke, 'revoke is only for the ticket key');

export const secretContent = z.strictObject({
  value: z
    .string()
    .refine(
      (value) => Buffer.byteLength(value) >= limits.shortestSecretBytes,
      `is shorter than ${limits.shortestSecretBytes} bytes, so it could not be told from ordinary text`,
    )
    .refine(
      (value) => Buffer.byteLength(value) <= limits.secretBytes,
      `is longer than ${formatBytes(limits.secretBytes)}`,
    ),
});

export const decision = z.strictObject({ reason: z.string().max(2000).optional() });
