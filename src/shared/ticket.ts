import { z } from 'zod';
import { identifier, tenantName } from './fields.js';

export const TICKET_TYPE = 'writ-ticket+jwt';

/** A ticket is a bearer credential, so it should not outlive a day. */
export const LONGEST_TICKET_S = 86_400;

/** Lowest first. */
export const risks = ['low', 'medium', 'high'] as const;

export const ticketClaims = z.object({
  iss: z.string(),
  sub: identifier,
  jti: identifier,
  iat: z.number(),
  exp: z.number(),
  tenant: tenantName,
  fingerprint: z.string(),
  targets: z.array(z.string()),
  scopes: z.array(z.string()),
  risk: z.enum(risks),
  policyVersion: z.string(),
  approvalId: z.string().optional(),
  /** With an approval: a hash of what was approved to run, and where. See `planOf`. */
  plan: z.string().optional(),
});

/** A ticket's claims. The signed token itself is never kept after admission. */
export type TicketClaims = z.output<typeof ticketClaims>;
/** What a ticket allows, or what a request needs: targets, scopes such as `forge:read`, and a risk level. */
export type Grant = Pick<TicketClaims, 'targets' | 'scopes' | 'risk'>;
