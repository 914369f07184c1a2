import { needsOfAction } from './actions/index.js';
import { uriOf } from './fields.js';
import { cloneReachOf, grantsOf, type Reach, reachOf, unite } from './network/reach.js';
import type { Targets } from './network/targets.js';
import type { ExecutionRequest } from './request.js';
import type { Grant } from './ticket.js';

export interface RequestNeeds {
  /** The least that a ticket must grant. */
  grant: Grant;
  /** Empty when it has no way out. */
  reaches: Reach[];
  /** Artifact URIs that the request brings in. */
  inputs: string[];
  /** Fields in use that Writ cannot honour, and so refuses. */
  unsupported: string[];
}

/** All that a request can reach, through its action, its checks and its environment. */
export function needsOf(request: ExecutionRequest, targets: Targets): RequestNeeds {
  const checks = [...request.preconditions, ...request.expectedEvidence];
  const actions = [request, ...checks.map((check) => check.probe)].map(needsOfAction);
  const { workspace } = request.environment;
  const inputs = [
    ...actions.flatMap((action) => action.inputs),
    ...[workspace, ...checks].flatMap(({ files }) => Object.values(files).flatMap(uriOf)),
    ...(workspace.archive ? [workspace.archive] : []),
  ];
  const scopes = new Set(actions.flatMap((action) => action.scopes));
  if (inputs.length > 0) scopes.add('artifacts:read');
  const reaches = [
    reachOf(request.environment.network, targets),
    cloneReachOf(workspace.git, targets),
  ].filter((reach) => reach !== undefined);
  return {
    grant: unite([{ targets: ['sandbox'], scopes: [...scopes], risk: 'low' }, ...reaches.flatMap(grantsOf)]),
    reaches,
    inputs: [...new Set(inputs)],
    unsupported: [
      ...actions.flatMap((action) => action.unsupported).map((field) => `actionPayload.${field}`),
      ...unsupportedFields(request),
    ],
  };
}

function unsupportedFields({ environment, recovery }: ExecutionRequest): string[] {
  const { workspace } = environment;
  const inUse = {
    'environment.id': environment.id !== undefined,
    'environment.kind': environment.kind !== 'code',
    'environment.templateRef': environment.templateRef !== undefined,
    'environment.workspace.snapshot': workspace.snapshot !== undefined,
    'environment.workspace.readOnly': workspace.readOnly.length > 0,
    recovery: Object.keys(recovery).length > 0,
  };
  return Object.entries(inUse).flatMap(([field, used]) => (used ? [field] : []));
}
