import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { type JSONWebKeySet, type JWK, SignJWT } from 'jose';
import { type Capabilities, routesOf } from '../shared/capabilities.js';
import { hasCode } from '../shared/errors.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import type { JsonObject } from '../shared/json.js';
import { needsOf } from '../shared/needs.js';
import { unite } from '../shared/network/reach.js';
import type { Targets } from '../shared/network/targets.js';
import type { Identity } from '../shared/record.js';
import { type CapabilityCall, type ExecutionRequest, parseRoute } from '../shared/request.js';
import { TICKET_TYPE } from '../shared/ticket.js';
import { bindRoute } from '../stores/ledger/binding.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import { readOrCreateState } from '../stores/private-file.js';
import type { CedarPolicy } from './cedar-policy.js';

export interface PolicyServiceSettings {
  keyFile: string;
  issuer: string;
  audience: string;
  policy: CedarPolicy;
  targets: Targets;
  capabilities: Capabilities;
  ledger: Ledger;
}

export interface TicketOrder {
  sent: object;
  request: ExecutionRequest | CapabilityCall;
  identity: Identity;
  ttlSeconds: number;
}

/** Decides whether a request may run, and signs for it. The only holder of the ticket key. */
export class PolicyService {
  readonly #key: JWK;

  constructor(private readonly settings: PolicyServiceSettings) {
    this.#key = readOrCreateState(settings.keyFile, () => ({ key: generateKey() })).key;
  }

  get publicKeys(): JSONWebKeySet {
    const { kty, crv, x, kid } = this.#key;
    return { keys: [{ kty, crv, x, kid }] };
  }

  async issue({ sent, request, identity, ttlSeconds }: TicketOrder): Promise<string> {
    const { policy, issuer, audience, targets, capabilities, ledger } = this.settings;
    const routes = await Promise.all(
      routesOf(sent as JsonObject, request, capabilities).map((route) =>
        // Admission gives the rejection, or the outcome of a repeat.
        bindRoute(ledger, identity.tenant, route).catch((error) =>
          hasCode(error, 'not_found', 'forbidden') ? route : Promise.reject(error),
        ),
      ),
    );
    const grant = unite(routes.map((route) => needsOf(parseRoute(route), targets).grant));
    policy.authorize({ identity, actionType: request.actionType, grant, ttlSeconds });
    const issuedAt = Math.floor(Date.now() / 1000);
    return new SignJWT({
      ...grant,
      tenant: identity.tenant,
      fingerprint: fingerprintOf(sent),
      policyVersion: policy.version,
      // Lets a client rebuild the request when the id was generated for it.
      operationId: request.operationId,
    })
      .setProtectedHeader({ alg: 'EdDSA', typ: TICKET_TYPE, kid: this.#key.kid })
      .setIssuer(issuer)
      .setAudience(audience)
      .setSubject(identity.subject)
      .setJti(randomUUID())
      .setIssuedAt(issuedAt)
      .setExpirationTime(issuedAt + ttlSeconds)
      .sign(this.#key);
  }
}

function generateKey(): JWK {
  const { privateKey } = generateKeyPairSync('ed25519');
  return { ...privateKey.export({ format: 'jwk' }), kid: randomUUID() };
}
