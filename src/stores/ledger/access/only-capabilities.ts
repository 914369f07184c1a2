import { destinationOf } from '../../../channels/actions.js';
import { isPersistent } from '../../../request/needs.js';
import type { ExecutionRequest } from '../../../request/request.js';
import { hasCode } from '../../../shared/errors.js';
import { fingerprintOf } from '../../../shared/fingerprint.js';
import type { JsonObject } from '../../../shared/json.js';
import type { Targets } from '../../../shared/network/targets.js';
import { toolNamedBy } from '../../../shared/tools.js';
import { compensationOf } from '../operations/compensation.js';
import type { Operations } from '../operations/operations.js';

/**
 * Whether the request calls one of the operator's capabilities, or is a capability's undo exactly as the operator
 * defined it. A target's tool does not count: it takes any arguments, so it would bypass a capability's limits.
 */
export async function isCapabilityOrItsUndo(
  operations: Operations,
  tenant: string,
  sent: JsonObject,
): Promise<boolean> {
  if (sent.actionType === 'capability') return !toolNamedBy(String((sent.actionPayload as JsonObject).name));
  const original =
    typeof sent.compensates === 'string' ? await operations.find(tenant, sent.compensates) : undefined;
  if (original?.actionType !== 'capability') return false;
  // Compare `environment` and `recovery` too, since a caller could use either to make the undo write
  // something else.
  const writeOf = ({ actionType, actionPayload, environment, recovery }: JsonObject): string =>
    fingerprintOf({ actionType, actionPayload, environment, recovery });
  return compensationOf(operations, original).then(
    (undo) => writeOf(undo) === writeOf(sent),
    (error) => (hasCode(error, 'not_compensable') ? false : Promise.reject(error)),
  );
}

/**
 * The reason to deny the request, if it would write to a target that has `onlyCapabilities`, and is neither a
 * capability nor its undo. Writes that come from a sandbox are checked by the proxy instead.
 */
export async function findDirectWrite(
  operations: Operations,
  tenant: string,
  sent: JsonObject,
  routes: ExecutionRequest[],
  targets: Targets,
): Promise<string | undefined> {
  const denial = findGuardedWrite(routes, targets);
  return denial && !(await isCapabilityOrItsUndo(operations, tenant, sent)) ? denial : undefined;
}

/**
 * The reason for a denial, if a route, its cancel or its undo writes to a target that has `onlyCapabilities`.
 * The caller must exempt capabilities and their undos.
 */
export function findGuardedWrite(routes: ExecutionRequest[], targets: Targets): string | undefined {
  const destinations = routes.flatMap((route) => {
    const {
      environment: { network },
      recovery: { cancel, compensation },
    } = route;
    return [route, cancel?.action, compensation].map(
      (action) => action && destinationOf(action, { targets, network, isPersistent: isPersistent(route) }),
    );
  });
  const guarded = destinations.find(
    (destination) => destination?.writes && destination.target?.onlyCapabilities,
  );
  if (!guarded) return undefined;
  return `${guarded.name} takes writes only through a capability, and \`writ capabilities\` lists those`;
}
