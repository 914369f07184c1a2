import { secretsFilledBy } from '../../channels/browser/action.js';
import { assertNamesFree } from '../../environments/admission.js';
import { needsOf, type RequestNeeds } from '../../request/needs.js';
import { opensEnvironment } from '../../request/persistent-environment.js';
import type { ExecutionRequest } from '../../request/request.js';
import type { Requirements } from '../../shared/placement.js';
import type { Identity } from '../../shared/record.js';
import { requireSecretValue } from '../../stores/secrets.js';
import type { ControlDependencies, Dependencies } from '../dependencies.js';
import { requirementsOf } from '../requirements.js';
import { assertIdNotReserved, hostOfServers } from '../servers/admission.js';

/**
 * What a host needs in order to run the route. Refuses a route that would fail later, or would run with weaker
 * guarantees than it asks for.
 */
export async function checkRoute(
  deps: ControlDependencies,
  identity: Identity,
  route: ExecutionRequest,
): Promise<Requirements> {
  const { targets } = deps.egress.settings;
  const needs = needsOf(route, targets);
  await assertFeasible(deps, identity, route, needs);
  await assertNamesFree(deps, identity.tenant, route);
  assertIdNotReserved(route, targets);
  return requirementsOf(deps, route, needs.sandbox, await hostOfServers(deps, identity, needs));
}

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
