import { destinationOf } from '../../../channels/actions.js';
import { isPersistent } from '../../../request/needs.js';
import type { ExecutionRequest } from '../../../request/request.js';
import { hasCode } from '../../../shared/errors.js';
import { fingerprintOf } from '../../../shared/fingerprint.js';
import type { JsonObject } from '../../../shared/json.js';
import type { Targets } from '../../../shared/network/targets.js';
import { compensationOf } from '../operations/compensation.js';
import type { Operations } from '../operations/operations.js';

/** Whether the request calls a capability, or is a capability's undo exactly as the operator defined it. */
export async function isCapabilityOrItsUndo(
  operations: Operations,
  tenant: string,
  sent: JsonObject,
): Promise<boolean> {
  if (sent.actionType === 'capability') return true;
  const original =
    typeof sent.compensates === 'string' ? await operations.find(tenant, sent.compensates) : undefined;
  if (original?.actionType !== 'capability') return false;
  // An environment or a `recovery.cancel` of the caller's could make the undo write something else.
  const writeOf = ({ actionType, actionPayload, environment, recovery }: JsonObject): string =>
    fingerprintOf({ actionType, actionPayload, environment, recovery });
  return compensationOf(operations, original).then(
    (undo) => writeOf(undo) === writeOf(sent),
    (error) => (hasCode(error, 'not_compensable') ? false : Promise.reject(error)),
  );
}

/**
 * Why `onlyCapabilities` denies a write that Writ itself would send for this request, if it does. The proxy
 * checks the writes that come from a sandbox.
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

/** Why `onlyCapabilities` denies these routes to any request but a capability or its undo. */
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
