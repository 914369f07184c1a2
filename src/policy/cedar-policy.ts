import { readFileSync } from 'node:fs';
import {
  policySetTextToParts,
  policyToJson,
  preparsePolicySet,
  statefulIsAuthorized,
} from '@cedar-policy/cedar-wasm/nodejs';
import { WritError } from '../shared/errors.js';
import { sha256 } from '../shared/fingerprint.js';
import type { Identity } from '../shared/record.js';
import type { Grant } from '../shared/ticket.js';

export interface Question {
  identity: Identity;
  actionType: string;
  grant: Grant;
  ttlSeconds: number;
}

export function defaultPolicyText(): string {
  return readFileSync(new URL('./default.cedar', import.meta.url), 'utf8');
}

/** A set of Cedar policies, versioned by the hash of its text. */
export class CedarPolicy {
  readonly version: string;
  readonly #policies: Record<string, string>;

  constructor(text: string) {
    this.version = sha256(text).slice(0, 16);
    const parts = policySetTextToParts(text);
    if (parts.type === 'failure') {
      const reasons = parts.errors.map((error) => error.message).join('; ');
      throw new WritError('invalid_config', `The Cedar policy does not parse: ${reasons}. Correct it.`);
    }
    this.#policies = Object.fromEntries(parts.policies.map((policy, at) => [`policy${at}`, policy]));
    preparsePolicySet(this.version, { staticPolicies: this.#policies });
  }

  /** Throws `policy_denied` unless every target is allowed. */
  authorize({ identity, actionType, grant, ttlSeconds }: Question): void {
    for (const target of grant.targets) {
      const answer = statefulIsAuthorized({
        preparsedPolicySetId: this.version,
        principal: { type: 'Subject', id: identity.subject },
        action: { type: 'Action', id: actionType },
        resource: { type: 'Target', id: target },
        context: { tenant: identity.tenant, scopes: grant.scopes, risk: grant.risk, ttlSeconds },
        entities: [],
      });
      if (answer.type === 'failure') throw denial(answer.errors.map((error) => error.message));
      const { decision, diagnostics } = answer.response;
      // Cedar skips a policy that fails to evaluate, even a forbid.
      if (diagnostics.errors.length > 0) throw denial(diagnostics.errors.map(({ error }) => error.message));
      if (decision === 'deny') throw denial(diagnostics.reason.map((id) => this.#reasonOf(id)));
    }
  }

  #reasonOf(id: string): string {
    const parsed = policyToJson(this.#policies[id] ?? '');
    return (parsed.type === 'success' && parsed.json.annotations?.reason) || `forbidden by ${id}`;
  }
}

function denial(reasons: string[]): WritError {
  const reason = reasons.join('; ') || 'no rule permits it';
  return new WritError('policy_denied', `Policy denies this request: ${reason}. Change the request.`);
}
