import {
  compactVerify,
  createLocalJWKSet,
  createRemoteJWKSet,
  decodeJwt,
  type JSONWebKeySet,
  type JWK,
  type JWSHeaderParameters,
} from 'jose';
import { hasCode, messageOf, WritError } from '../shared/errors.js';
import {
  type Grant,
  LONGEST_TICKET_S,
  risks,
  TICKET_TYPE,
  type TicketClaims,
  ticketClaims,
} from '../shared/ticket.js';
import { validate } from '../shared/validate.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';

const CLOCK_SKEW_S = 5;
/** Two names for one algorithm. */
const ALGORITHMS = ['EdDSA', 'Ed25519'];

interface OutsideIssuer {
  /** The issuer's public keys, or their URL. */
  jwks: JSONWebKeySet | string;
  /** The tenants that the issuer is trusted for. If this is absent, it is trusted for all. */
  tenants?: string[];
}

export interface TicketSettings {
  audience: string;
  /** The `iss` of Writ's own policy service. */
  issuer: string;
  outside: Record<string, OutsideIssuer>;
}

type KeyFinder = (
  header: JWSHeaderParameters,
) => Promise<JWK | Awaited<ReturnType<ReturnType<typeof createLocalJWKSet>>>>;

/** What a ticket must have been issued for. An undefined tenant or subject matches any. */
export interface TicketPurpose {
  fingerprint: string;
  tenants: (string | undefined)[];
  subject?: string;
}

/**
 * Checks that a ticket is genuine, fits its request, grants enough, and is neither expired nor revoked. These are
 * separate methods, because an expired ticket may still be used to ask how its operation ended.
 */
export class Tickets {
  readonly #outsideKeys: Map<string, KeyFinder>;
  /** Reused for the next ticket, because jose imports a key again for each new object. */
  #lastOwnKey?: JWK;

  constructor(
    readonly settings: TicketSettings,
    private readonly ledger: Pick<Ledger, 'revocations' | 'ticketKeys' | 'settings'>,
  ) {
    this.#outsideKeys = new Map(
      Object.entries(settings.outside).map(([name, { jwks }]) => [
        name,
        // A new key is fetched as soon as a ticket names it. A removed key stays in the cache for up to a minute.
        typeof jwks === 'string'
          ? createRemoteJWKSet(new URL(jwks), { cooldownDuration: 1000, cacheMaxAge: 60_000 })
          : createLocalJWKSet(jwks),
      ]),
    );
  }

  /** Verifies the ticket's signature, issuer and audience, and returns its claims. Does not check expiry. */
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
      const isOwn = payload.iss === this.settings.issuer;
      const keys: KeyFinder | undefined = isOwn
        ? ({ kid }) => this.#ownKey(kid, payload)
        : this.#outsideKeys.get(payload.iss ?? '');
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
      if (!isOwn) assertWithinTrust(claims, this.settings.outside[claims.iss]);
      if (claims.iat < Number((await this.ledger.settings.get('ticketsSince')) ?? 0))
        throw invalid('it is older than the last restore from a backup');
      return claims;
    } catch (error) {
      if (hasCode(error, 'ticket_invalid', 'store_unavailable')) throw error;
      throw invalid(messageOf(error));
    }
  }

  async #ownKey(kid: string | undefined, { iat = 0, exp = 0 }: { iat?: number; exp?: number }): Promise<JWK> {
    const key = await this.ledger.ticketKeys.find(String(kid));
    if (!key?.x) throw invalid(key ? 'its key was revoked' : 'its key (kid) is not known');
    const retiredAt = Date.parse(key.retiredAt ?? '') / 1000 + CLOCK_SKEW_S;
    if (iat > retiredAt || exp > retiredAt + LONGEST_TICKET_S) throw invalid('its key was retired');
    if (this.#lastOwnKey?.x !== key.x) this.#lastOwnKey = { kty: 'OKP', crv: 'Ed25519', x: key.x };
    return this.#lastOwnKey;
  }

  /** Throws unless the ticket was issued for this request, tenant and subject. */
  assertFits(claims: TicketClaims, { fingerprint, tenants, subject }: TicketPurpose): void {
    if (tenants.some((tenant) => tenant !== undefined && tenant !== claims.tenant))
      throw mismatch('is for another tenant');
    if (subject !== undefined && subject !== claims.sub) throw mismatch('is for another subject');
    if (fingerprint !== claims.fingerprint) throw mismatch('has the fingerprint of another request');
  }

  /** Throws unless the ticket has all the targets and scopes of `grant`, and at least its risk level. */
  assertCovers(claims: TicketClaims, grant: Grant): void {
    const shortfall = shortfallOf(claims, grant);
    if (shortfall) throw mismatch(shortfall);
  }

  /**
   * Throws if what the request would run has changed since it was approved. `plan` is the hash from `planOf`.
   */
  assertAsApproved({ plan }: TicketClaims, planNow: () => string): void {
    if (plan && plan !== planNow())
      throw mismatch(
        'was approved when its capability, template, environment or target meant something else',
      );
  }

  async assertNotRevoked({ tenant, jti }: TicketClaims): Promise<void> {
    if (await this.ledger.revocations.has(tenant, jti)) {
      throw new WritError('ticket_revoked', `Ticket ${jti} was revoked. Request a new one.`);
    }
  }

  /**
   * Throws unless the operation's ticket lets it send. Expiry never stops work that is running, and once a
   * capability's first step has been sent, that includes its other steps and its undos.
   */
  assertMaySend({ ticket, position, recovery }: Operation): Promise<void> {
    const isUnderWay = position !== undefined && (position > 0 || recovery !== undefined);
    return isUnderWay ? this.assertNotRevoked(ticket) : this.assertLive(ticket);
  }

  /** Throws if the ticket was revoked or has expired. */
  async assertLive(claims: TicketClaims): Promise<void> {
    await this.assertNotRevoked(claims);
    if (isExpired(claims)) {
      throw new WritError('ticket_expired', `Ticket ${claims.jti} has expired. Request a new one.`);
    }
  }
}

function assertWithinTrust({ tenant, risk, approvalId }: TicketClaims, issuer?: OutsideIssuer): void {
  if (issuer?.tenants && !issuer.tenants.includes(tenant))
    throw invalid(`its issuer is not trusted for tenant ${tenant}`);
  if (risk === 'high' && !approvalId) throw invalid('it grants high risk, and names no approvalId');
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

/** Whether `held` allows everything that `other` allows. */
export const coversGrant = (held: Grant, other: Grant): boolean => !shortfallOf(held, other);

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
