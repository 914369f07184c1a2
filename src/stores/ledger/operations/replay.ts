import { actionTypesWith, needsOfAction } from '../../../channels/actions.js';
import type { Environment } from '../../../request/environment.js';
import { parseRoute } from '../../../request/request.js';
import { WritError } from '../../../shared/errors.js';
import { asJson, type JsonObject } from '../../../shared/json.js';
import type { Ledger } from '../ledger.js';
import type { Operation } from './operation.js';
import { FINISHED, isIn } from './states.js';

/** The request that runs a sandbox action again in a fresh sandbox, where it can change nothing outside. */
export async function replayOf(
  ledger: Ledger,
  original: Operation,
  templateRef?: string,
): Promise<JsonObject> {
  const { key, operationId, identity, manifest } = original;
  const refuse = (why: string): WritError =>
    new WritError('not_replayable', `Operation ${operationId} cannot be replayed: ${why}.`);
  if (original.state === 'expired')
    throw refuse('retention has removed its request. Send a request of your own');
  if (!isIn(original, FINISHED)) throw refuse('it has not ended. Wait for it');
  if (original.saga || original.parentKey)
    throw refuse("it belongs to a capability's steps. Send a request of your own");
  const route = await ledger.operations.routeOf(key);
  const request = parseRoute(route);
  if (!needsOfAction(request).sandbox || actionTypesWith('request-only').includes(request.actionType))
    throw refuse('it is no action of a sandbox. Send a request of your own');
  if (original.backgroundProcess) throw refuse('it left a process running. Send a request of your own');
  if (request.actionType === 'shell' && request.actionPayload.interactive)
    throw refuse('its input was not recorded. Send a request of your own');
  const write = (await ledger.egressEvents.ofOperation(key)).find(
    ({ writes, target }) => writes && target !== 'sandbox',
  );
  if (write)
    throw refuse(
      `it wrote to ${write.target ?? write.host}, and would do so again. Send a request of your own`,
    );

  const { actionType, actionPayload, resourceBudget, timeoutMs, artifacts, preconditions, expectedEvidence } =
    route;
  const { environment: typed, parsed } = await initialEnvironmentOf(
    ledger,
    original,
    request.binding?.environmentKey,
  );
  const inherited = parsed.templateRef
    ? (await ledger.templates.named(original.tenant, parsed.templateRef)).env
    : {};
  const env = Object.fromEntries(
    Object.entries(parsed.env).filter(([name, value]) => inherited[name] !== value),
  );
  const pinnedImage = parsed.imageRef && (manifest?.image?.pinned ?? parsed.imageRef);
  const environment = {
    profile: parsed.profile && { ...parsed.profile, readOnly: true },
    env,
    kind: typed.kind,
    isolation: typed.isolation,
    workspace: typed.workspace,
    templateRef: templateRef ?? parsed.templateRef,
    // When one template replaces another, drop the old image: the new template has its own.
    imageRef: templateRef && parsed.templateRef ? undefined : pinnedImage,
    volumes: Object.fromEntries(
      Object.entries(parsed.volumes).map(([name, { path }]) => [name, { path, readOnly: true }]),
    ),
    network: { ...((route.environment as JsonObject | undefined)?.network as JsonObject), readOnly: true },
  };
  return asJson({
    identity,
    actionType,
    actionPayload,
    environment,
    resourceBudget,
    timeoutMs,
    artifacts,
    preconditions,
    expectedEvidence,
  });
}

/**
 * The environment that a replay starts in. A persistent environment's state between two actions is not
 * recorded, so the replay starts from the environment as it was created.
 */
async function initialEnvironmentOf(
  { operations, environments }: Ledger,
  original: Operation,
  environmentKey?: string,
): Promise<{ environment: JsonObject; parsed: Environment }> {
  const creator = environmentKey
    ? await operations.get((await environments.get(environmentKey)).createdBy)
    : original;
  if (creator.state === 'expired')
    throw new WritError(
      'not_replayable',
      'Retention has removed what its environment was made from. Send a request of your own.',
    );
  const route = await operations.routeOf(creator.key);
  const environment = (route.environment ?? {}) as JsonObject;
  const workspace = { ...(environment.workspace as JsonObject), snapshot: creator.origin };
  return { environment: { ...environment, workspace }, parsed: parseRoute(route).environment };
}
