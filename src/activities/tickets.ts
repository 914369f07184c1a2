import { compactVerify, createLocalJWKSet, decodeJwt, type JSONWebKeySet } from 'jose';
import { hasCode, messageOf, WritError } from '../shared/errors.js';
import { type Grant, risks, TICKET_TYPE, type TicketClaims, ticketClaims } from '../shared/ticket.js';
import { validate } from '../shared/validate.js';
import type { Revocations } from '../stores/ledger/revocations.js';

const CLOCK_SKEW_S = 5;
/** Two names for one algorithm. */
const ALGORITHMS = ['EdDSA', 'Ed25519'];

export interface TicketSettings {
  audience: string;
  issuers: Record<string, JSONWebKeySet>;
}

/** What a ticket must have been issued for. A tenant or subject left open is the ticket's own. */
export interface Purpose {
  fingerprint: string;
  tenants: (string | undefined)[];
  subject?: string;
}

/**
 * The one check of authority, in parts: a ticket is genuine, fits its request, grants enough, and is live.
 * They are apart because an expired ticket may still ask how its operation ended.
 */
export class Tickets {
  readonly #keys: Map<string, ReturnType<typeof createLocalJWKSet>>;

  constructor(
    private readonly settings: TicketSettings,
    private readonly revocations: Revocations,
  ) {
    this.#keys = new Map(
      Object.entries(settings.issuers).map(([name, keys]) => [name, createLocalJWKSet(keys)]),
    );
  }

  async authenticate(ticket: unknown): Promise<TicketClaims> {
    if (ticket === undefined || ticket === null || ticket === '') {
      throw new WritError(
        'ticket_missing',
        'The request has no authorizationTicket. Get one from POST /v1/tickets.',
      );
    }
    if (typeof ticket !== 'string') throw invalid('it is not text');
    try {
      const token = ticket.trim();
      const payload = decodeJwt(token);
      const keys = this.#keys.get(payload.iss ?? '');
      if (!keys) throw invalid('its issuer (iss) is not trusted');
      const { protectedHeader } = await compactVerify(token, keys, { algorithms: ALGORITHMS });
      if (protectedHeader.typ !== TICKET_TYPE) throw invalid(`its typ is not ${TICKET_TYPE}`);
      if (![payload.aud].flat().includes(this.settings.audience)) {
        throw invalid('its audience (aud) is not this installation');
      }
      const claims = validate(ticketClaims, payload, 'ticket_invalid', 'authorizationTicket');
      if (Math.max(claims.iat, payload.nbf ?? 0) > nowSeconds() + CLOCK_SKEW_S) {
        throw invalid('it is dated in the future (iat, nbf); check the clocks');
      }
      return claims;
    } catch (error) {
      if (hasCode(error, 'ticket_invalid')) throw error;
      throw invalid(messageOf(error));
    }
  }

  assertFits(claims: TicketClaims, { fingerprint, tenants, subject }: Purpose): void {
    if (tenants.some((tenant) => tenant !== undefined && tenant !== claims.tenant))
      throw mismatch('is for another tenant');
    if (subject !== undefined && subject !== claims.sub) throw mismatch('is for another subject');
    if (fingerprint !== claims.fingerprint) throw mismatch('has the fingerprint of another request');
  }

  assertCovers(claims: TicketClaims, grant: Grant): void {
    const shortfall = shortfallOf(claims, grant);
    if (shortfall) throw mismatch(shortfall);
  }

  async assertNotRevoked({ tenant, jti }: TicketClaims): Promise<void> {
    if (await this.revocations.has(tenant, jti)) {
      throw new WritError('ticket_revoked', `Ticket ${jti} was revoked. Request a new one.`);
    }
  }

  async assertLive(claims: TicketClaims): Promise<void> {
    await this.assertNotRevoked(claims);
    if (isExpired(claims)) {
      throw new WritError('ticket_expired', `Ticket ${claims.jti} has expired. Request a new one.`);
    }
  }
}

function shortfallOf(held: Grant, needed: Grant): string | undefined {
  for (const name of ['targets', 'scopes'] as const) {
    const lacking = needed[name].filter((one) => !held[name].includes(one));
    if (lacking.length > 0) return `lacks the ${name} ${lacking.join(', ')}`;
  }
  return risks.indexOf(held.risk) < risks.indexOf(needed.risk)
    ? `does not cover ${needed.risk} risk`
    : undefined;
}

export const isAsWide = (held: Grant, other: Grant): boolean => !shortfallOf(held, other);

const nowSeconds = (): number => Date.now() / 1000;

export const isExpired = ({ exp }: TicketClaims): boolean => nowSeconds() > exp + CLOCK_SKEW_S;

function invalid(why: string): WritError {
  return new WritError('ticket_invalid', `authorizationTicket is invalid: ${why}. Request a new one.`);
}

function mismatch(why: string): WritError {
  return new WritError(
    'ticket_mismatch',
    `authorizationTicket ${why}. Request one for exactly this request.`,
  );
}
