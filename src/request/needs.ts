import { type Action, destinationOf, needsOfAction } from '../channels/actions.js';
import type { Destination, NetworkContext } from '../channels/define-action.js';
import { WritError } from '../shared/errors.js';
import { uriOf } from '../shared/fields.js';
import type { Targets } from '../shared/network/targets.js';
import type { Grant } from '../shared/ticket.js';
import type { Check } from './check.js';
import {
  cloneAccessOf,
  grantsOf,
  grantsOfDestination,
  mergeGrants,
  type NetworkAccess,
  networkAccessOf,
} from './network-access.js';
import { SERVER_SCOPE } from './persistent-environment.js';
import type { ExecutionRequest } from './request.js';

export interface RequestNeeds {
  /** The targets, scopes and risk level that the request's ticket must cover. */
  grant: Grant;
  /** Whether the action, or any probe, runs in a sandbox. */
  sandbox: boolean;
  /** What the request's sandboxes may reach: the environment's network, and the repository to clone. */
  networkAccesses: NetworkAccess[];
  /** Where the worker itself sends the action, the probes and the cancel. */
  destinations: Destination[];
  /** The URIs of the artifacts that the request uses. */
  inputs: string[];
}

/** Everything that a request can reach through its action, checks, recovery and environment. */
export function needsOf(request: ExecutionRequest, targets: Targets): RequestNeeds {
  const { environment, recovery, capability } = request;
  const checks = checksOf(request);
  const actionAndCancel = [request, ...(recovery.cancel ? [recovery.cancel.action] : [])];
  const actions = [...actionAndCancel, ...checks.map(([, { probe }]) => probe)].map(needsOfAction);
  const sandbox = isPersistent(request) || actions.some((action) => action.sandbox);
  const { workspace, network } = environment;
  const inputs = [
    ...actions.flatMap((action) => action.inputs),
    ...[workspace, ...checks.map(([, check]) => check)].flatMap(({ files }) =>
      Object.values(files).flatMap(uriOf),
    ),
    ...[workspace.archive, workspace.snapshot].filter((uri) => uri !== undefined),
  ];
  const scopes = [
    ...actions.flatMap((action) => action.scopes),
    ...(inputs.length > 0 ? ['artifacts:read'] : []),
    ...(environment.start ? ['sandbox:exec'] : []),
    ...Object.entries(environment.volumes).map(
      ([name, { readOnly }]) => `volume:${name}:${readOnly ? 'read' : 'write'}`,
    ),
    ...(request.binding?.isServer ? [SERVER_SCOPE] : []),
    ...(environment.profile ? [`profile:${environment.profile.name}`] : []),
    ...(capability ? [`capability:${capability.name}`] : []),
  ];
  const networkAccesses = [networkAccessOf(network, targets), cloneAccessOf(workspace.git, targets)].filter(
    (access) => access !== undefined,
  );
  const destinations = destinationsOf(request, checks, {
    targets,
    network,
    isPersistent: isPersistent(request),
  });
  const grant = mergeGrants([
    { targets: sandbox ? ['sandbox'] : [], scopes, risk: capability?.risk ?? 'low' },
    ...networkAccesses.flatMap(grantsOf),
    ...destinations.flatMap((destination) => grantsOfDestination(destination, targets)),
  ]);
  return {
    grant,
    sandbox,
    networkAccesses,
    destinations,
    inputs: [...new Set(inputs)],
  };
}

export const hasDisplay = ({ actionType, environment }: ExecutionRequest): boolean =>
  environment.kind === 'desktop' || actionType === 'desktop';

/** Whether the request runs in, or manages, a persistent environment. */
export const isPersistent = ({ binding, environment }: ExecutionRequest): boolean =>
  binding !== undefined || environment.id !== undefined;

/**
 * Whether the operation keeps one sandbox from start to end. If not, each sandboxed probe gets a fresh
 * sandbox.
 */
export function keepsSandbox(request: ExecutionRequest): boolean {
  const actions: Action[] =
    request.actionType === 'verify' ? checksOf(request).map(([, { probe }]) => probe) : [request];
  return isPersistent(request) || actions.some((action) => needsOfAction(action).sandbox);
}

/** Whether a check that runs after the action needs the files that the action left in its sandbox. */
export function checksReadWorkspace(request: ExecutionRequest): boolean {
  const checksAfterAction = checksOf({ ...request, preconditions: [] });
  return keepsSandbox(request) && checksAfterAction.some(([, { probe }]) => needsOfAction(probe).sandbox);
}

/** Every check in the request, each with its path in the request for error messages. */
export function checksOf({
  environment,
  preconditions,
  expectedEvidence,
  recovery,
}: ExecutionRequest): [string, Check][] {
  return [
    ...(environment.readiness ?? []).map((check, at) => [`environment.readiness[${at}]`, check]),
    ...preconditions.map((check, at) => [`preconditions[${at}]`, check]),
    ...expectedEvidence.map((check, at) => [`expectedEvidence[${at}]`, check]),
    ['recovery.lookup', recovery.lookup],
    ['recovery.cancel.confirm', recovery.cancel?.confirm],
  ].filter((entry): entry is [string, Check] => entry[1] !== undefined);
}

function destinationsOf(
  request: ExecutionRequest,
  checks: [string, Check][],
  networkContext: NetworkContext,
): Destination[] {
  const { compensation, cancel } = request.recovery;
  // A compensation gets its own ticket when it runs, but an invalid destination should be reported now.
  if (compensation) destinationOf(compensation, networkContext, 'recovery.compensation');
  const probeDestinationOf = ([path, { probe }]: [string, Check]): Destination | undefined => {
    const destination = destinationOf(probe, networkContext, `${path}.probe`);
    if (!destination?.writes) return destination;
    throw new WritError(
      'invalid_request',
      `${path}.probe: must not change anything, and this counts as a write. If it only reads, list it under the target's \`reads\` in writ.yaml.`,
    );
  };
  const destinations = [
    destinationOf(request, networkContext),
    cancel && destinationOf(cancel.action, networkContext, 'recovery.cancel.action'),
    ...checks.map(probeDestinationOf),
  ].filter((destination) => destination !== undefined);
  // The compensation's own ticket covers these probes, so they are only validated here.
  for (const [at, check] of (compensation?.expectedEvidence ?? []).entries())
    probeDestinationOf([`recovery.compensation.expectedEvidence[${at}]`, check]);
  return destinations;
}
