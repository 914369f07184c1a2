import { secretsFilledBy } from '../../channels/browser/action.js';
import { assertNamesFree } from '../../environments/admission.js';
import { planOf } from '../../request/approved-plan.js';
import { routesOf } from '../../request/capabilities.js';
import { needsOf, type RequestNeeds } from '../../request/needs.js';
import { unite } from '../../request/network-access.js';
import { parseRequestWithinTime, parseRouteWithinTime } from '../../request/parse-within-time.js';
import { isUrgent, opensEnvironment } from '../../request/persistent-environment.js';
import { effectIdentityOf } from '../../request/repeats.js';
import { type CapabilityCall, type ExecutionRequest, parseRoute } from '../../request/request.js';
import { placeOrEnqueue } from '../../scheduling/queue.js';
import { DEFAULT_TENANT } from '../../shared/defaults.js';
import { WritError } from '../../shared/errors.js';
import { tenantName } from '../../shared/fields.js';
import { fingerprintOf, hasFingerprint } from '../../shared/fingerprint.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import { type Observation, rejection } from '../../shared/observation.js';
import { peekClaim } from '../../shared/peek-claim.js';
import type { Identity } from '../../shared/record.js';
import type { Labels, OperationReference, WorkflowRun } from '../../shared/temporal-names.js';
import { findDirectWrite } from '../../stores/ledger/access/only-capabilities.js';
import { bindRoute } from '../../stores/ledger/operations/binding.js';
import { compensationOf } from '../../stores/ledger/operations/compensation.js';
import type { NewOperation, Operation } from '../../stores/ledger/operations/operation.js';
import { FINISHED, isIn, RELEASED } from '../../stores/ledger/operations/states.js';
import type { Submission, Verdict } from '../../stores/ledger/operations/submissions.js';
import { asAnswerTo, observe } from '../../stores/ledger/operations/views.js';
import { valueAmong } from '../../stores/secrets.js';
import type { ControlDependencies, Dependencies } from '../dependencies.js';
import { type Remaining, remainingOf } from '../remaining.js';
import { requirementsOf } from '../requirements.js';
import { chooseRoute } from '../routing.js';
import { loadRequest } from '../step.js';
import { isAsWide, isExpired } from '../tickets.js';

export type Admission = { labels?: Labels } & (
  | { role: 'answered'; observation: Observation }
  /** This workflow runs the operation, or waits for the one that does. `hasNews`: a resend has its ticket. */
  | {
      role: 'driver' | 'follower';
      operation: OperationReference;
      remaining: Remaining;
      hasNews?: boolean;
      isDuplicate?: boolean;
    }
);

/** Every request, by whichever door it came, is judged here. */
export async function admit(deps: ControlDependencies, input: unknown, run: WorkflowRun): Promise<Admission> {
  const { workflowId } = run;
  const { submissions } = deps.ledger;
  const submissionId =
    isObject(input) && typeof input.submissionId === 'string' ? input.submissionId : undefined;
  const submission = submissionId ? await submissions.find(submissionId) : undefined;
  if (!submission) await deps.ledger.purges.rememberWorkflow(claimedTenantOf(input), run);
  const verdict = submission?.verdict ?? (await judge(deps, submission ?? { request: input }, workflowId));
  if (submissionId && submission) await submissions.recordVerdict(submissionId, verdict);
  const labelled = (labels: Labels): Pick<Admission, 'labels'> => (deps.hasLabels() ? { labels } : {});
  if ('rejection' in verdict) {
    const labels = {
      WritTenant: submission?.tenant ?? claimedTenantOf(input),
      WritRun: verdict.rejection.runId || 'none',
      WritStatus: 'rejected',
    };
    return { role: 'answered', observation: verdict.rejection, ...labelled(labels) };
  }

  const operation = await deps.ledger.operations.get(verdict.operationKey);
  const isDriver = operation.workflowId === workflowId;
  const hasNews = operation.recovery?.needsTicket === true && operation.status === 'running';
  // The gateway waits on the ledger, so its repeats need no workflow to wait for them.
  const isAnswered = isDriver
    ? isIn(operation, RELEASED)
    : isIn(operation, FINISHED) || (submission && !hasNews);
  // A repeat gets no labels, so that a search finds each operation once.
  const sentAs = isObject(input) && !submission ? String(input.operationId) : operation.operationId;
  if (isAnswered) return { role: 'answered', observation: asAnswerTo(sentAs, observe(operation)) };
  const { tenant, runId, actionType, ticket, status } = operation;
  return {
    ...labelled({
      WritTenant: tenant,
      WritRun: runId,
      WritAction: actionType,
      WritRisk: ticket.risk,
      WritStatus: status,
    }),
    role: isDriver ? 'driver' : 'follower',
    operation: { key: operation.key, host: operation.host },
    remaining: remainingOf(operation, await loadRequest(deps, operation.key)),
    hasNews,
    isDuplicate: sentAs !== operation.operationId,
  };
}

async function judge(
  deps: ControlDependencies,
  submission: Partial<Submission>,
  workflowId: string,
): Promise<Verdict> {
  try {
    return { operationKey: (await findOrCreate(deps, submission, workflowId)).key };
  } catch (error) {
    // A commit whose answer was lost may have admitted it.
    if (!(error instanceof WritError) || error.code === 'store_unavailable') throw error;
    const rejected = rejection(submission.request, error.failure);
    const details = {
      error: error.code,
      ticketId: peekClaim(ticketIn(submission.request), 'jti')?.slice(0, 200),
    };
    const fact = { event: 'operation.rejected', operationId: rejected.operationId, details } as const;
    const tenant = submission.tenant ?? claimedTenantOf(submission.request);
    await deps.ledger.audit.append(tenant, fact);
    deps.telemetry.rejected(tenant, rejected);
    return { rejection: rejected };
  }
}

const ticketIn = (request: unknown): unknown => isObject(request) && request.authorizationTicket;

/** Whose a request that came by Temporal says it is. That grants nothing, and only says where it is filed. */
function claimedTenantOf(request: unknown): string {
  const named = isObject(request) && isObject(request.identity) ? request.identity.tenant : undefined;
  return tenantName.safeParse(named ?? peekClaim(ticketIn(request), 'tenant')).data ?? DEFAULT_TENANT;
}

/** Gives the operation that the request's id or its effect stands for, creating it if it is the first. */
async function findOrCreate(
  deps: ControlDependencies,
  submission: Partial<Submission>,
  workflowId: string,
): Promise<Operation> {
  const { ledger, tickets } = deps;
  const owner = submission.tenant ?? claimedTenantOf(submission.request);
  const request = await parseRequestWithinTime({ owner }, submission.request);
  const { authorizationTicket, ...sent } = submission.request as JsonObject;
  const { operationId, identity } = request;
  const fingerprint = fingerprintOf(sent);

  const ticket = await tickets.authenticate(authorizationTicket);
  const { tenant } = ticket;
  const tenants = [identity.tenant, submission.tenant];
  const isSameRequest = (other: string): boolean => other === fingerprint || hasFingerprint(sent, other);
  tickets.assertFits(ticket, {
    fingerprint: isSameRequest(ticket.fingerprint) ? ticket.fingerprint : fingerprint,
    tenants,
    subject: identity.subject,
  });

  let operation = await ledger.operations.find(tenant, operationId);
  if (operation && operation.status !== 'rejected') {
    await tickets.assertNotRevoked(ticket);
  } else {
    // Only now: a repeat gets its outcome whatever has become of its targets since.
    operation = await create(deps, sent, request, {
      fingerprint,
      ticket,
      workflowId,
      traceparent: submission.traceparent,
    });
  }

  const isDuplicate = operation.operationId !== operationId;
  const first = isDuplicate ? await ledger.operations.named(tenant, operationId) : operation;
  if (!first || !isSameRequest(first.fingerprint)) {
    throw new WritError(
      'operation_conflict',
      `operationId ${operationId} already stands for a different request, which is untouched. Use a new operationId.`,
    );
  }
  const isFresh =
    ticket.jti !== operation.ticket.jti && ticket.iat >= operation.ticket.iat && !isExpired(ticket);
  // A duplicate's ticket is for another request, and cannot stand behind this one's resend.
  if (isFresh && !isDuplicate && isAsWide(ticket, operation.ticket)) {
    await ledger.transitions.renewTicket(operation.key, ticket);
    if (operation.recovery?.needsTicket) await ledger.doubts.retractUnknown(operation);
  }
  return operation;
}

async function create(
  deps: ControlDependencies,
  sent: JsonObject,
  request: ExecutionRequest | CapabilityCall,
  given: Pick<NewOperation, 'fingerprint' | 'ticket' | 'workflowId' | 'traceparent'>,
): Promise<Operation> {
  const { ledger, tickets, egress, capabilities, quotas, repeatWindowMs } = deps;
  const { operationId, actionType } = request;
  const { tenant, sub: subject } = given.ticket;
  const identity = { ...request.identity, tenant, subject };
  const routes = await Promise.all(
    (await routesOf(tenant, sent, request, capabilities)).map((one) => bindRoute(ledger, tenant, one)),
  );
  const parsed = await Promise.all(routes.map(parseRouteWithinTime));
  const { targets } = egress.settings;
  // The ticket covers every route, so the risk does not depend on which is taken.
  const grant = unite(parsed.map((one) => needsOf(one, targets).grant));
  tickets.assertCovers(given.ticket, grant);
  const effect = effectIdentityOf(request, parsed, identity, { capabilities, targets, repeatWindowMs });
  if (effect) {
    // Like any repeat, a duplicate only asks how it ended. It needs no live ticket, no host and no secret.
    await tickets.assertNotRevoked(given.ticket);
    const first = await ledger.operations.admitDuplicate({ ...given, tenant, operationId, identity }, effect);
    if (first) return first;
  }
  const denial = await findDirectWrite(ledger.operations, tenant, sent, parsed, targets);
  if (denial)
    throw new WritError('policy_denied', `Policy denies this request: ${denial}. Change the request.`);
  tickets.assertAsApproved(given.ticket, () => planOf(routes, given.ticket, targets));
  await tickets.assertLive(given.ticket);
  const {
    route,
    routing,
    found: requirements,
  } = await chooseRoute(ledger, tenant, parsed, async (one) => {
    const needs = needsOf(one, targets);
    await assertFeasible(deps, identity, one, needs);
    await assertNamesFree(deps, tenant, one);
    return requirementsOf(deps, one, needs.sandbox);
  });
  const { runId = operationId, binding } = route;
  const compensates = await originalOf(deps, tenant, route);
  const candidate = {
    tenant,
    runId,
    requirements,
    isUrgent: isUrgent(route),
    opensEnvironment: opensEnvironment(route),
  };
  const operation = await ledger.operations.admit(
    {
      ...given,
      tenant,
      operationId,
      runId,
      actionType,
      identity,
      compensates,
      requirements,
      routing,
      environmentKey: binding?.environmentKey,
      sandboxId: binding?.sandboxId,
    },
    sent,
    grant.targets,
    routes[0] === sent ? undefined : routes,
    async (db) => placeOrEnqueue(await ledger.queue.lockIn(db), quotas, candidate),
    effect,
  );
  if (!operation.host) ledger.queue.announce();
  if (operation.workflowId === given.workflowId) deps.telemetry.admitted(operation);
  await deps.fault('admit.after-record', operationId);
  return operation;
}

/** The key of the operation that a request undoes. The request must be the one that Writ gave for that. */
async function originalOf(
  { ledger: { operations } }: Dependencies,
  tenant: string,
  request: ExecutionRequest,
): Promise<string | undefined> {
  if (request.compensates === undefined) return undefined;
  const original = await operations.find(tenant, request.compensates);
  const essence = ({ operationId, actionType, actionPayload }: ExecutionRequest): string =>
    fingerprintOf({ operationId, actionType, actionPayload });
  if (original && essence(parseRoute(await compensationOf(operations, original))) === essence(request))
    return original.key;
  throw new WritError(
    'not_compensable',
    `This is not the compensation of ${request.compensates}. Use \`writ compensate\`.`,
  );
}

/** Refuses whatever could only fail, or be done more weakly than asked, later on. */
async function assertFeasible(
  { artifacts, egress, ledger, secrets }: Dependencies,
  identity: Identity,
  request: ExecutionRequest,
  needs: RequestNeeds,
): Promise<void> {
  const { profile } = request.environment;
  if (profile && (request.actionType === 'browser' || opensEnvironment(request)))
    await ledger.profiles.usable({ tenant: identity.tenant, user: identity.onBehalfOf, name: profile.name });
  if (request.actionType === 'browser')
    for (const name of secretsFilledBy(request.actionPayload))
      valueAmong(await secrets.visibleTo(identity), name);
  for (const uri of needs.inputs) await artifacts.describe(identity.tenant, uri);
  await egress.assertUsable(needs, identity);
}
