import { randomUUID } from 'node:crypto';
import { planOf } from '../request/approved-plan.js';
import type { Capabilities } from '../request/capabilities.js';
import { assertOwnPids, type ProviderFeatures, startsInEnvironment } from '../request/own-pids.js';
import { parseRouteWithinTime } from '../request/parse-within-time.js';
import { opensEnvironment } from '../request/persistent-environment.js';
import { effectIdentityOf } from '../request/repeats.js';
import type { CapabilityUse, ExecutionRequest, TicketRequest } from '../request/request.js';
import { hazardsOf } from '../request/sql/hazards.js';
import { type ApprovalListing, approvalDenied, callDenied } from '../shared/approval.js';
import type { AuditFact } from '../shared/audit.js';
import { hasCode, WritError } from '../shared/errors.js';
import { fingerprintOf, plainFingerprintOf } from '../shared/fingerprint.js';
import type { JsonObject } from '../shared/json.js';
import type { Targets } from '../shared/network/targets.js';
import { type Offer, type Quotas, quotaOf, shortfallOf } from '../shared/placement.js';
import type { TicketClaims } from '../shared/ticket.js';
import { findDirectWrite } from '../stores/ledger/access/only-capabilities.js';
import { resolveCall } from '../stores/ledger/access/resolve-call.js';
import { timeIn } from '../stores/ledger/database/tables.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import { bindRoute } from '../stores/ledger/operations/binding.js';
import type { CedarPolicy, Decision } from './cedar-policy.js';
import { askedCallIdOf, summaryOf } from './describe-call.js';
import type { TicketSigner } from './ticket-signer.js';

/** Makes a ticket that is already expired when issued, even with the allowance for clock skew. */
const EXPIRED_TTL_SECONDS = -60;
/** A tenant may have this many pending approvals even if its queue quota is smaller. */
const MIN_PENDING_APPROVALS = 100;

export interface PolicyServiceSettings {
  issuer: string;
  audience: string;
  signer: TicketSigner;
  policy: CedarPolicy;
  targets: Targets;
  capabilities: Capabilities;
  repeatWindowMs: number;
  quotas: Quotas;
  approvalsExpireAfterMs: number;
  ledger: Ledger;
  /** Set on a single machine, whose sandbox providers are not in the ledger. */
  soleHost?: {
    choose(environment: ExecutionRequest['environment']): Promise<string>;
    provider(name: string): Promise<ProviderFeatures>;
  };
}

/** A server's files would otherwise be open to a caller who may not use its target, or acts for another user. */
function findUseOfServer(routes: ExecutionRequest[], { role }: TicketRequest['actor']): string | undefined {
  return routes.some(({ binding }) => binding?.isServer) && !['admin', 'owner'].includes(role)
    ? "only an admin may use the environment of a stdio target's server"
    : undefined;
}

/** Decides whether a request may run, and then issues a signed ticket or opens an approval. */
export class PolicyService {
  constructor(private readonly settings: PolicyServiceSettings) {}

  /**
   * Returns a ticket, or the approval that the request is waiting for, or throws `policy_denied`. Policy is
   * evaluated on every call, so an approval never overrides a rule that was added later. With `isSameCall`, an
   * approval or a denial of the same call under another operationId counts, and the answer is for that id.
   */
  async issue(
    ticketRequest: TicketRequest,
    isSameCall = false,
  ): Promise<{ ticket: string } | { approval: ApprovalListing }> {
    const { policy, ledger, targets } = this.settings;
    const { sent, request, identity, actor, ttlSeconds } = ticketRequest;
    const { routes, capabilities } = await this.#resolve(ticketRequest);
    const parsed = await Promise.all(routes.map(parseRouteWithinTime));
    const hazards = await hazardsOf({ owner: identity.tenant }, parsed, targets);
    const cedarDecision = policy.decide(parsed, { identity, token: actor.name, ttlSeconds }, hazards);
    const denial =
      findUseOfServer(parsed, actor) ??
      (await findDirectWrite(ledger.operations, identity.tenant, sent, parsed, targets));
    const decision: Decision = denial
      ? { ...cedarDecision, verdict: 'deny', reasons: [denial] }
      : cedarDecision;
    if (decision.verdict === 'allow') return this.#sign(ticketRequest, decision, ttlSeconds);

    const earlier = await ledger.operations.find(identity.tenant, request.operationId);
    // Policy does not allow the request outright. If it repeats an earlier operation, issue an expired
    // ticket, which can fetch that operation's result but cannot start anything. An operation that is waiting
    // for a fresh ticket in order to resend does not count, since it needs a real one.
    const isRepeat =
      earlier && earlier.status !== 'rejected'
        ? !earlier.recovery?.needsTicket || earlier.operationId !== request.operationId
        : await this.#isDuplicateCall(ticketRequest, parsed, capabilities, decision);
    if (isRepeat) return this.#sign(ticketRequest, decision, EXPIRED_TTL_SECONDS);
    if (decision.verdict === 'approval') {
      // Do not ask a person to approve what cannot run.
      for (const route of parsed.filter(startsInEnvironment))
        assertOwnPids(route, await this.#providersOf(route));
      return this.#issueOnceApproved(ticketRequest, decision, routes, isSameCall);
    }

    const details = {
      identity,
      fingerprint: fingerprintOf(sent),
      policyVersion: policy.version,
      ...decision,
    };
    await ledger.audit.append(identity.tenant, {
      event: 'ticket.denied',
      actor,
      operationId: request.operationId,
      details,
    });
    throw new WritError(
      'policy_denied',
      `Policy denies this request: ${decision.reasons.join('; ')}. Change the request.`,
    );
  }

  /**
   * Whether admission will start nothing for this capability call, because the call duplicates an earlier one
   * or conflicts with it. Nobody then needs to approve the call.
   */
  async #isDuplicateCall(
    { request, identity }: TicketRequest,
    routes: ExecutionRequest[],
    capabilities: Capabilities,
    { verdict }: Decision,
  ): Promise<boolean> {
    const effect = effectIdentityOf(request, routes, identity, { ...this.settings, capabilities });
    if (!effect) return false;
    try {
      const original = await this.settings.ledger.operations.findOriginal(effect);
      // If policy denies the call, match only the caller's own earlier call, so as not to reveal another
      // caller's result.
      return original !== undefined && (verdict === 'approval' || original.callId === effect.callId);
    } catch (error) {
      if (!hasCode(error, 'operation_conflict', 'write_in_doubt')) throw error;
      return verdict === 'approval';
    }
  }

  /** The sandbox providers that could run a request in a persistent environment. */
  async #providersOf(route: ExecutionRequest): Promise<ProviderFeatures[]> {
    const { ledger, soleHost } = this.settings;
    const key = opensEnvironment(route) ? undefined : route.binding?.environmentKey;
    const fixed = key && (await ledger.environments.get(key)).provider;
    if (key && !fixed) return [];
    if (soleHost) return [await soleHost.provider(fixed || (await soleHost.choose(route.environment)))];
    const fits = (offer: Offer): boolean =>
      fixed ? offer.provider === fixed : !shortfallOf(offer, route.environment);
    return (await ledger.hosts.all())
      .filter(({ state }) => state === 'up' || state === 'away')
      .flatMap(({ offers }) => offers.find(fits) ?? [])
      .map(({ provider, features }) => ({ name: provider, features }));
  }

  async #resolve({ sent, request, identity }: TicketRequest): ReturnType<typeof resolveCall> {
    const { ledger } = this.settings;
    const resolved = await resolveCall(this.settings, ledger, identity.tenant, sent, request);
    const routes = await Promise.all(
      resolved.routes.map((route) =>
        // If binding fails, leave the route unbound: admission then rejects it, or returns the result of a
        // repeat.
        bindRoute(ledger, identity.tenant, route).catch((error) =>
          hasCode(error, 'not_found', 'forbidden') ? route : Promise.reject(error),
        ),
      ),
    );
    return { ...resolved, routes };
  }

  async #issueOnceApproved(
    ticketRequest: TicketRequest,
    decision: Decision,
    routes: JsonObject[],
    isSameCall: boolean,
  ): ReturnType<PolicyService['issue']> {
    const { ledger, targets, quotas, approvalsExpireAfterMs } = this.settings;
    const { sent, request, identity, actor, ttlSeconds } = ticketRequest;
    const { grant, reasons } = decision;
    const plan = planOf(routes, grant, targets);
    const use = routes[0]?.capability as CapabilityUse | undefined;
    const isSameRequest = ({ operationId, fingerprint }: ApprovalListing): boolean =>
      fingerprint === plainFingerprintOf({ ...sent, operationId });
    const approval = await ledger.approvals.findOrOpen(
      {
        operationId: request.operationId,
        actionType: request.actionType,
        identity,
        requestedBy: actor,
        fingerprint: plainFingerprintOf(sent),
        callId: askedCallIdOf(ticketRequest, grant, use),
        summary: summaryOf(ticketRequest, use),
        plan,
        grant,
        reasons,
        expiresAt: timeIn(approvalsExpireAfterMs),
        request: sent,
        routes: routes[0] === sent ? undefined : routes,
      },
      Math.max(quotaOf(quotas, identity.tenant).queued, MIN_PENDING_APPROVALS),
      isSameCall ? isSameRequest : undefined,
    );
    if (approval.state === 'denied')
      throw isSameCall || sent.compensates ? callDenied(approval) : approvalDenied(approval);
    const { operationId } = approval;
    // An approval is bound to its operationId, which may also be part of what is sent, so start again under that id.
    if (operationId !== request.operationId)
      return this.issue({
        ...ticketRequest,
        sent: { ...sent, operationId },
        request: { ...request, operationId },
      });
    if (approval.state !== 'approved') return { approval };
    const remainingSeconds = Math.floor((Date.parse(approval.expiresAt) - Date.now()) / 1000);
    return this.#sign(ticketRequest, decision, Math.min(ttlSeconds, remainingSeconds), {
      approvalId: approval.approvalId,
      plan,
    });
  }

  async #sign(
    ticketRequest: TicketRequest,
    { grant }: Decision,
    ttlSeconds: number,
    approved?: { approvalId: string; plan: string },
  ): ReturnType<PolicyService['issue']> {
    const { signer, issuer, audience, policy, ledger } = this.settings;
    const {
      sent,
      request: { operationId },
      identity,
      actor,
    } = ticketRequest;
    const { tenant, subject } = identity;
    // A restore invalidates tickets issued before `ticketsSince`, so never date a new ticket earlier than
    // that.
    const iat = Math.max(
      Math.floor(Date.now() / 1000),
      Number((await ledger.settings.get('ticketsSince')) ?? 0),
    );
    const claims: TicketClaims = {
      iss: issuer,
      sub: subject,
      jti: randomUUID(),
      iat,
      exp: iat + ttlSeconds,
      tenant,
      fingerprint: fingerprintOf(sent),
      ...grant,
      policyVersion: policy.version,
      ...approved,
    };
    const fact: AuditFact = {
      event: 'ticket.issued',
      actor,
      operationId,
      details: { identity, ticket: claims },
    };
    if (!approved) await ledger.audit.append(tenant, fact);
    else if (!(await ledger.approvals.recordTicket(approved.approvalId, claims.jti, fact)))
      return this.issue(ticketRequest);
    // `operationId` lets a client rebuild the request when the id was generated for it.
    return { ticket: await signer.sign({ ...claims, aud: audience, operationId }) };
  }
}
