import { needsOf } from '../request/needs.js';
import { type ExecutionRequest, parseRoute } from '../request/request.js';
import { currentOf, isFaultOfRoute, type Routing, rank, untriedOf } from '../request/routing.js';
import { type ErrorCode, hasCode, WritError } from '../shared/errors.js';
import type { Status } from '../shared/observation.js';
import { now } from '../stores/ledger/database/tables.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import { isDueToReroute, type Operation } from '../stores/ledger/operations/operation.js';
import type { Step } from './step.js';
import { storeReportsOfRoute } from './steps/persist.js';
import { destroySandboxes } from './steps/release.js';

/** Errors that rule out only one route of a capability. Any other error refuses the whole request. */
const ROUTE_UNAVAILABLE: ErrorCode[] = [
  'secret_missing',
  'login_required',
  'isolation_unavailable',
  'feature_unavailable',
  'profile_unavailable',
];

/**
 * Calls `tryOut` on a capability's routes, best first, until one is usable. Returns that route, and the
 * result of `tryOut` as `found`. A request with a single route has no `routing`.
 */
export async function chooseRoute<T>(
  { routeTrials }: Ledger,
  tenant: string,
  routes: ExecutionRequest[],
  tryOut: (route: ExecutionRequest) => Promise<T>,
): Promise<{ route: ExecutionRequest; found: T; routing?: Routing }> {
  const [first] = routes as [ExecutionRequest];
  if (!first.capability?.route) return { route: first, found: await tryOut(first) };
  const capability = first.capability.name;
  const trials = routes.map((one) =>
    routeTrials.latest({ tenant, capability, route: one.capability?.route?.name ?? '' }),
  );
  const ranked = rank(routes, await Promise.all(trials));
  let refusal: WritError | undefined;
  for (const [at, candidate] of ranked.entries()) {
    const route = routes[candidate.index] as ExecutionRequest;
    try {
      return { route, found: await tryOut(route), routing: { capability, ranked, at, since: now() } };
    } catch (error) {
      if (!hasCode(error, ...ROUTE_UNAVAILABLE)) throw error;
      candidate.failure = error.failure;
      refusal ??= error;
    }
  }
  throw refusal;
}

/** Moves the operation to its capability's next route, if the current route failed and provably had no effect. */
export async function reroute(given: Step): Promise<Step | undefined> {
  const { ledger, host, egress } = given;
  const { operations, transitions } = ledger;
  const operation = await operations.get(given.operation.key);
  const { key, tenant, round, routing, outcome } = operation;
  if (!routing || !isDueToReroute(operation)) return undefined;
  const step = { ...given, operation };
  const { routes = [] } = await operations.requestOf(key);
  for (const next of untriedOf(routing)) {
    const request = parseRoute(routes[next.index] ?? {});
    let provider: string | undefined;
    try {
      if (needsOf(request, egress.settings.targets).sandbox)
        provider = await host.choose(request.environment);
    } catch (error) {
      if (!(error instanceof WritError)) throw error;
      next.failure = error.failure;
      continue;
    }
    const failedRoute = currentOf(routing);
    await ledger.artifacts.add(tenant, key, await storeReportsOfRoute(step, failedRoute.name));
    await destroySandboxes(step);
    await ledger.volumes.release(key);
    await ledger.routeTrials.add(operation, routing, false);
    failedRoute.failure = outcome?.error;
    const moved = await transitions.reroute(key, round, {
      provider,
      routing: { ...routing, at: routing.ranked.indexOf(next), since: now() },
    });
    return moved ? { ...given, request, operation: await operations.get(key) } : undefined;
  }
  await transitions.recordRouting(key, routing);
  return undefined;
}

/**
 * Records whether a route worked, for later ranking. Refusals and cancels are left out, so that a caller cannot lower a
 * route's rank.
 */
export async function recordTrial(
  { routeTrials }: Ledger,
  operation: Operation,
  status: Status,
): Promise<void> {
  const { routing, outcome, recovery } = operation;
  if (!routing || !outcome || status === 'cancelled') return;
  const hasFailed =
    isFaultOfRoute(outcome) || (recovery !== undefined && currentOf(routing).kind !== 'person');
  if (hasFailed || ['verified', 'completed'].includes(status))
    await routeTrials.add(operation, routing, !hasFailed);
}
