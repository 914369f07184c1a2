import { secretsFilledBy } from '../../channels/browser/action.js';
import { assertNamesFree } from '../../environments/admission.js';
import { planOf } from '../../request/approved-plan.js';
import { needsOf, type RequestNeeds } from '../../request/needs.js';
import { mergeGrants } from '../../request/network-access.js';
import { parseRouteWithinTime } from '../../request/parse-within-time.js';
import { isUrgent, opensEnvironment } from '../../request/persistent-environment.js';
import { effectIdentityOf } from '../../request/repeats.js';
import { type CapabilityCall, type ExecutionRequest, parseRoute } from '../../request/request.js';
import { grantsOfHazards, hazardsOf } from '../../request/sql/hazards.js';
import { placeOrEnqueue } from '../../scheduling/queue.js';
import { WritError } from '../../shared/errors.js';
import { fingerprintOf } from '../../shared/fingerprint.js';
import type { JsonObject } from '../../shared/json.js';
import type { Identity } from '../../shared/record.js';
import { findDirectWrite } from '../../stores/ledger/access/only-capabilities.js';
import { resolveCall } from '../../stores/ledger/access/resolve-call.js';
import { bindRoute } from '../../stores/ledger/operations/binding.js';
import { compensationOf } from '../../stores/ledger/operations/compensation.js';
import type { NewOperation, Operation } from '../../stores/ledger/operations/operation.js';
import { requireSecretValue } from '../../stores/secrets.js';
import type { ControlDependencies, Dependencies } from '../dependencies.js';
import { requirementsOf } from '../requirements.js';
import { chooseRoute } from '../routing.js';
import { assertIdNotReserved, hostOfServers } from '../servers/admission.js';

/** Checks a new request against its ticket and the configuration, picks its route and host, and records the operation. */
export async function createOperation(
  deps: ControlDependencies,
  sent: JsonObject,
  request: ExecutionRequest | CapabilityCall,
  given: Pick<NewOperation, 'fingerprint' | 'ticket' | 'workflowId' | 'traceparent'>,
): Promise<Operation> {
  const { ledger, tickets, egress, quotas, repeatWindowMs } = deps;
  const { operationId, actionType } = request;
  const { tenant, sub: subject } = given.ticket;
  const identity = { ...request.identity, tenant, subject };
  const { targets } = egress.settings;
  const configured = { capabilities: deps.capabilities, targets };
  const { routes: unbound, capabilities } = await resolveCall(
    configured,
    ledger.toolPins,
    tenant,
    sent,
    request,
  );
  const routes = await Promise.all(unbound.map((one) => bindRoute(ledger, tenant, one)));
  const parsed = await Promise.all(routes.map(parseRouteWithinTime));
  // SQL can only raise the risk to high, so a ticket that grants that needs no second parse.
  const hazards =
    given.ticket.risk === 'high' ? [] : grantsOfHazards(await hazardsOf({ owner: tenant }, parsed, targets));
  // The ticket covers every route, so the risk does not depend on which is taken.
  const grant = mergeGrants([...parsed.map((one) => needsOf(one, targets).grant), ...hazards]);
  tickets.assertCovers(given.ticket, grant);
  const effect = effectIdentityOf(request, parsed, identity, { capabilities, targets, repeatWindowMs });
  if (effect) {
    // A duplicate only asks for the first outcome, so it needs no unexpired ticket, no host and no secret.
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
    assertIdNotReserved(one, targets);
    return requirementsOf(deps, one, needs.sandbox, await hostOfServers(deps, identity, needs));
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

/** The key of the operation that a request undoes. The request must match the compensation that Writ built. */
async function originalOf(
  { ledger: { operations } }: Dependencies,
  tenant: string,
  request: ExecutionRequest,
): Promise<string | undefined> {
  if (request.compensates === undefined) return undefined;
  const original = await operations.find(tenant, request.compensates);
  const actionHashOf = ({ operationId, actionType, actionPayload }: ExecutionRequest): string =>
    fingerprintOf({ operationId, actionType, actionPayload });
  if (
    original &&
    actionHashOf(parseRoute(await compensationOf(operations, original))) === actionHashOf(request)
  )
    return original.key;
  throw new WritError(
    'not_compensable',
    `This is not the compensation of ${request.compensates}. Use \`writ compensate\`.`,
  );
}

/** Refuses a request that would fail later, or would run with weaker guarantees than it asks for. */
async function assertFeasible(
  { artifacts, egress, ledger, secrets }: Dependencies,
  identity: Identity,
  request: ExecutionRequest,
  needs: RequestNeeds,
): Promise<void> {
  const { profile } = request.environment;
  if (profile && (request.actionType === 'browser' || opensEnvironment(request)))
    await ledger.profiles.findUsable({
      tenant: identity.tenant,
      user: identity.onBehalfOf,
      name: profile.name,
    });
  if (request.actionType === 'browser')
    for (const name of secretsFilledBy(request.actionPayload))
      requireSecretValue(await secrets.visibleTo(identity), name);
  for (const uri of needs.inputs) await artifacts.describe(identity.tenant, uri);
  await egress.assertUsable(needs, identity);
}
