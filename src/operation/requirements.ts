import { environmentFor } from '../environments/admission.js';
import { isUrgent } from '../request/persistent-environment.js';
import type { ExecutionRequest } from '../request/request.js';
import { allLowOnDisk, noSuitableHost, placeOn } from '../scheduling/host-match.js';
import { hasCode, type WritError } from '../shared/errors.js';
import type { Requirements } from '../shared/placement.js';
import { LIVE } from '../stores/ledger/environments/persistent-environment.js';
import type { ControlDependencies } from './dependencies.js';

/** What a host needs in order to run the request. Refuses a request that no known host could run. */
export async function requirementsOf(
  deps: ControlDependencies,
  request: ExecutionRequest,
  needsSandbox: boolean,
  /** The host of the stdio servers that the request calls, if any. */
  serverHost?: string,
): Promise<Requirements> {
  const { ledger, host, isHost } = deps;
  const { isolation, imageRef, persistence } = request.environment;
  const persistent = await environmentFor(deps, request);
  const parentKey = request.binding?.parentKey;
  // A running environment ties the request to its host. For a fork, that is the environment being forked.
  const pinningEnvironment = parentKey ? await ledger.environments.get(parentKey) : persistent;
  const requirements: Requirements = {
    host:
      pinningEnvironment && LIVE.includes(pinningEnvironment.state) ? pinningEnvironment.host : serverHost,
    provider: persistent?.provider,
    sandbox: needsSandbox && !persistent ? { isolation, imageRef, persistence } : undefined,
  };
  const ownHostId = isHost ? host.settings.id : undefined;
  // Pause, destroy and signal requests free disk space, so they are allowed when space is low.
  const needsRoom = !isUrgent(request);
  let refusal: WritError | undefined;
  try {
    if (ownHostId && (requirements.host ?? ownHostId) === ownHostId) {
      if (needsRoom) host.assertRoom();
      const provider = requirements.sandbox ? await host.choose(requirements.sandbox) : requirements.provider;
      return { ...requirements, asked: { host: ownHostId, provider } };
    }
  } catch (error) {
    if (!hasCode(error, 'host_disk_low', 'isolation_unavailable')) throw error;
    refusal = error;
  }
  const otherHosts = (await ledger.hosts.all()).filter(
    ({ id, state }) => id !== ownHostId && ['up', 'away'].includes(state),
  );
  const capableHosts = otherHosts.filter((other) => placeOn(other, requirements) !== undefined);
  if (!needsRoom && capableHosts.length > 0) return requirements;
  // Queue the request when no host has registered yet: the first host may still be starting.
  if (capableHosts.some(({ isLowOnDisk }) => !isLowOnDisk) || (otherHosts.length === 0 && !refusal))
    return requirements;
  throw refusal ?? (capableHosts.length > 0 ? allLowOnDisk() : noSuitableHost(otherHosts, requirements));
}
