import type { CarriedProcess } from '../channels/environment/action.js';
import type { MemoryImage } from '../environments/memory/image.js';
import { intersectNetworks } from '../request/network-intersection.js';
import type { JsonObject } from '../shared/json.js';
import type { SavedProcess } from '../stores/ledger/operations/carried-processes.js';
import { superviseCarriedProcess } from './background-processes.js';
import { type Step, sandboxOf } from './step.js';

/**
 * Lets the processes of a restored sandbox run on. Before they do, each background process has its own operation, its
 * writes in doubt, and a network under this operation's ticket. Safe to repeat.
 */
export async function continueProcesses(
  step: Step,
  { savedAt, isOfPause, processes }: MemoryImage,
): Promise<void> {
  const { operations, carriedProcesses } = step.ledger;
  const { provider, id } = await sandboxOf(step);
  const opener = await operations.get(step.operation.key);
  const route = await operations.routeOf(opener.key);
  // A fork of a running environment is independent of it. A process from an older image would repeat earlier work.
  const isRewound = !step.request.binding?.parentKey || savedAt < opener.createdAt;
  for (const saved of processes) {
    if (await carriedProcesses.wasCancelledInPause(saved, isOfPause)) {
      await provider.forget(id, saved.name);
      continue;
    }
    const writes = [
      ...saved.writes,
      ...(isRewound ? await carriedProcesses.writesSince(saved, savedAt) : []),
    ];
    await superviseCarriedProcess(
      step,
      await carriedProcesses.add(opener, { ...saved, writes }, routeFor(saved, route)),
    );
  }
  await provider.thaw(id);
}

/** The background processes that the operation has restored, and that are still supervised. */
export async function listCarriedProcesses({ ledger, operation }: Step): Promise<CarriedProcess[]> {
  const owners = await ledger.operations.withBackgroundProcesses(operation.environmentKey);
  return owners.flatMap(({ operationId, sandboxId, backgroundProcess }) =>
    sandboxId === operation.key && backgroundProcess?.startedBy
      ? [{ operationId, startedBy: backgroundProcess.startedBy }]
      : [],
  );
}

/** A process that was given less network than its environment has does not gain any by a restore. */
function routeFor({ network }: SavedProcess, route: JsonObject): JsonObject {
  if (network === undefined) return route;
  const environment = route.environment as JsonObject;
  return {
    ...route,
    environment: { ...environment, network: intersectNetworks(network, environment.network) },
    binding: { ...(route.binding as JsonObject), keepsNetwork: true },
  };
}
