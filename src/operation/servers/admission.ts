import { chosenIdOf } from '../../environments/admission.js';
import type { RequestNeeds } from '../../request/needs.js';
import type { ExecutionRequest } from '../../request/request.js';
import { noSuitableHost, placeOn } from '../../scheduling/host-match.js';
import { tooManyEnvironments } from '../../scheduling/queue.js';
import { WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { StdioServer } from '../../shared/network/stdio-server.js';
import type { Targets } from '../../shared/network/targets.js';
import { type Host, quotaOf } from '../../shared/placement.js';
import type { Identity } from '../../shared/record.js';
import { LIVE } from '../../stores/ledger/environments/persistent-environment.js';
import type { ControlDependencies } from '../dependencies.js';
import { serverEnvironmentOf, serverEnvironmentPrefixOf } from './identity.js';

/** Refuses to create an environment under an id that a stdio target's server may need. */
export function assertIdNotReserved(request: ExecutionRequest, targets: Targets): void {
  const id = chosenIdOf(request);
  for (const [name, { kind }] of Object.entries(targets))
    if (id && kind === 'stdio' && `${id}.`.startsWith(`${serverEnvironmentPrefixOf(name)}.`))
      throw new WritError('name_taken', `The id ${id} is kept for the server of ${name}. Use another id.`);
}

/**
 * The host on which a request can reach the servers of the stdio targets that it calls. Undefined if any host
 * will do. Throws `quota_exceeded` if the tenant has no room for a server that is not running.
 */
export async function hostOfServers(
  deps: ControlDependencies,
  identity: Identity,
  { destinations }: RequestNeeds,
): Promise<string | undefined> {
  const { ledger, egress, quotas } = deps;
  const { tenant } = identity;
  let host: string | undefined;
  let toOpen: StdioServer | undefined;
  for (const { name, target } of destinations) {
    if (!name || target?.kind !== 'stdio') continue;
    const { environmentId } = serverEnvironmentOf({ name, target }, identity, egress.settings);
    const environment = await ledger.environments.find(tenant, environmentId);
    if (environment && LIVE.includes(environment.state)) host ??= environment.host;
    else toOpen ??= target.mcp;
  }
  if (!toOpen) return host;
  const quota = quotaOf(quotas, tenant).environments;
  if ((await ledger.queue.countEnvironments(tenant)) >= quota) throw tooManyEnvironments(tenant, quota);
  return host ?? chooseHost(deps, tenant, toOpen);
}

/**
 * Chooses by a hash of the tenant, and not by load. Simultaneous first calls then agree on a host, and a check can
 * use one of the tenant's servers after an action has used another.
 */
async function chooseHost(
  { ledger }: ControlDependencies,
  tenant: string,
  { isolation, image }: StdioServer,
): Promise<string | undefined> {
  const hosts = (await ledger.hosts.all()).filter(({ state, isDraining }) => state === 'up' && !isDraining);
  // A single machine reports no offers: its provider is chosen when the sandbox is made.
  if (hosts.every(({ offers }) => offers.length === 0)) return undefined;
  const requirements = { sandbox: { isolation, imageRef: image } };
  const rankOf = ({ id, isLowOnDisk }: Host): string => Number(isLowOnDisk) + sha256(`${tenant} ${id}`);
  const [first] = hosts
    .filter((host) => placeOn(host, requirements))
    .sort((one, other) => rankOf(one).localeCompare(rankOf(other)));
  if (!first) throw noSuitableHost(hosts, requirements);
  return first.id;
}
