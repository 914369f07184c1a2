import { planOf } from '../../request/approved-plan.js';
import { needsOf } from '../../request/needs.js';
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
import type { NewOperation, Operation, OperationChanges } from '../../stores/ledger/operations/operation.js';
import type { Queue } from '../../stores/ledger/operations/queue.js';
import type { RequestedUndo } from '../../stores/ledger/sagas/whole-undo.js';
import type { ControlDependencies, Dependencies } from '../dependencies.js';
import { chooseRoute } from '../routing.js';
import { checkRoute } from './feasible.js';

/** Checks a new request against its ticket and the configuration, picks its route and host, and records the operation. */
export async function createOperation(
  deps: ControlDependencies,
  sent: JsonObject,
  request: ExecutionRequest | CapabilityCall,
  given: Pick<NewOperation, 'fingerprint' | 'ticket' | 'workflowId' | 'traceparent'>,
): Promise<Operation> {
  const { ledger, tickets, egress, repeatWindowMs } = deps;
  const { operationId, actionType } = request;
  const { tenant, sub: subject } = given.ticket;
  const identity = { ...request.identity, tenant, subject };
  const { targets } = egress.settings;
  const configured = { capabilities: deps.capabilities, targets };
  const {
    routes: unbound,
    capabilities,
    undo,
  } = await resolveCall(configured, ledger, tenant, sent, request);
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
  const { fields, place } = parsed[0]?.capability?.step
    ? await planSaga(deps, identity, parsed, undo)
    : await planAction(deps, identity, parsed);
  const operation = await ledger.operations.admit(
    { ...given, tenant, operationId, actionType, identity, ...fields },
    sent,
    grant.targets,
    routes[0] === sent ? undefined : routes,
    async (db) => place(await ledger.queue.lockIn(db)),
    effect,
  );
  if (!operation.host) ledger.queue.announce();
  if (operation.workflowId === given.workflowId) deps.telemetry.admitted(operation);
  await deps.fault('admit.after-record', operationId);
  return operation;
}

/** What differs between an operation that runs an action and a saga, which runs a capability's steps. */
interface Plan {
  fields: Partial<NewOperation> & { runId: string };
  place(queue: Queue): Promise<OperationChanges>;
}

async function planAction(
  deps: ControlDependencies,
  identity: Identity,
  routes: ExecutionRequest[],
): Promise<Plan> {
  const { tenant } = identity;
  const {
    route,
    routing,
    found: requirements,
  } = await chooseRoute(deps.ledger, tenant, routes, (one) => checkRoute(deps, identity, one));
  const { operationId, runId = operationId, binding } = route;
  const compensates = await originalOf(deps, tenant, route);
  const candidate = {
    tenant,
    runId,
    requirements,
    isUrgent: isUrgent(route),
    opensEnvironment: opensEnvironment(route),
  };
  const { environmentKey, sandboxId } = binding ?? {};
  return {
    fields: { runId, compensates, requirements, routing, environmentKey, sandboxId },
    place: (queue) => placeOrEnqueue(queue, deps.quotas, candidate),
  };
}

/** A saga takes no host. It is refused now if any step or undo could not run, such as for a missing secret. */
async function planSaga(
  deps: ControlDependencies,
  identity: Identity,
  routes: ExecutionRequest[],
  undo?: RequestedUndo,
): Promise<Plan> {
  for (const route of routes) await checkRoute(deps, identity, route);
  const [{ operationId, runId = undo?.original.runId ?? operationId }] = routes as [ExecutionRequest];
  return {
    fields: { runId, compensates: undo?.original.key, saga: { version: 1, runs: [], kept: undo?.kept } },
    place: async () => ({}),
  };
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
