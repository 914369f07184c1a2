import { type Action, needsOfAction } from '../channels/actions.js';
import { createsSandbox, type EnvironmentState, environmentStates } from '../channels/environment/action.js';
import type { Flaw, Json } from '../shared/json.js';
import type { Manifest } from '../shared/record.js';
import { type Environment, persistentFields } from './environment.js';

export const persistentDefaults = {
  persistence: 'workspace',
  ttlSeconds: 86_400,
  idleSeconds: 3600,
} as const;

export { type EnvironmentState, environmentStates };

/** Why an environment's sandbox was stopped. */
export type EndReason = 'request' | 'idle' | 'ttl' | 'lost';

/**
 * The result of binding a request: the ledger keys of the environment and process that the request names.
 * Binding looks each name up once, so the request keeps its meaning if a name is reused later.
 */
export interface Binding {
  /**
   * The persistent environment that the request uses or manages. For `create` and `fork`, the new
   * environment.
   */
  environmentKey: string;
  /** Absent for an operation that creates the sandbox. */
  sandboxId?: string;
  /** The environment that is forked. */
  parentKey?: string;
  /** For a `process` action: the operation that started the process. */
  processKey?: string;
  /** Set if the action did not ask for a network of its own, and so got the environment's. */
  inheritsNetwork?: true;
  /** Set for a process that was restored from memory, if the action that started it asked for a network of its own. */
  keepsNetwork?: true;
  /** Set if the environment, or the one that is forked, runs the server of a stdio target. */
  isServer?: true;
}

/** The scope for managing the environment of a stdio target's server. Writ grants it only to admins. */
export const SERVER_SCOPE = 'environment:server';

/** Whose calls to a stdio target an environment serves. An absent `subject` stands for every subject. */
export interface ServerOwner {
  target: string;
  user?: string;
  subject?: string;
}

/** A persistent environment as the API shows it. */
export interface EnvironmentView {
  /** The name that requests use. After a destroy, a new environment may take the same name. */
  environmentId: string;
  /** A unique id that, unlike `environmentId`, no other environment ever gets. Pause and resume keep it. */
  workspaceId: string;
  /**
   * The `runId` of the request that created the environment. Callers use a `runId` to group related
   * operations, such as those of one agent session. A request with another `runId` may not use the
   * environment.
   */
  runId: string;
  /** Set if Writ keeps the environment for the server of a stdio target. */
  server?: ServerOwner;
  state: EnvironmentState;
  persistence: NonNullable<Environment['persistence']>;
  idleSeconds: number;
  ttlSeconds: number;
  createdAt: string;
  /** When the environment was last used. `idleSeconds` counts from this time. */
  activeAt: string;
  expiresAt?: string;
  /** Why the sandbox was stopped. */
  endedFor?: EndReason;
  /** When the sandbox was last lost, which reverted its files to a snapshot. Still set after a resume. */
  lostAt?: string;
  /** Why the environment could not be saved, and so has not been stopped. */
  problem?: string;
  /** The URI of the latest snapshot. */
  snapshot?: string;
  manifest?: Manifest;
  /** The environment's network settings, with the rules that `allow` added. Absent in a list. */
  network?: Json;
  /** The operations that have background processes running. `startedBy` is set for a process that was restored from memory. */
  background?: { operationId: string; startedBy?: string; processes: string[] }[];
}

export interface TemplateView {
  templateRef: string;
  snapshot: string;
  imageRef?: string;
  manifest: Manifest;
  createdAt: string;
}

export interface VolumeView {
  name: string;
  /** The URI of the latest snapshot. Absent until the volume is first saved. */
  snapshot?: string;
  inUse: boolean;
  updatedAt: string;
}

/** Whether the action gives a persistent environment a new sandbox: `create`, `resume` or `fork`. */
export const opensEnvironment = (action: Action): boolean =>
  action.actionType === 'environment' && createsSandbox(action.actionPayload);

/** Whether the action is `create`, which unlike `resume` and `fork` needs no existing environment. */
export const createsEnvironment = (action: Action): boolean =>
  action.actionType === 'environment' && action.actionPayload.op === 'create';

/** Whether the action frees resources, and so must not queue behind operations that use them. */
export function isUrgent(action: { actionType: string; actionPayload: object }): boolean {
  const op = 'op' in action.actionPayload ? action.actionPayload.op : undefined;
  if (action.actionType === 'environment') return op === 'pause' || op === 'destroy';
  return action.actionType === 'process' && op === 'signal';
}

/** Finds a field that is missing for this action type, or that cannot be used with it. */
export function findMisuse(
  request: Action & { environment: Environment; expectedEvidence: unknown[] },
): Flaw | undefined {
  const { environment } = request;
  const flawIn = (field: string, message: string): Flaw => ({ path: ['environment', field], message });
  if (request.actionType === 'person')
    return { path: ['actionType'], message: '"person" is allowed only in a route of a capability' };
  if (request.actionType === 'template' && request.expectedEvidence.length > 0)
    return {
      path: ['expectedEvidence'],
      message:
        'is not allowed for a template, because the checks would run only after the template is published; put the check in the last command of `setup`',
    };
  const persistentField = Object.keys(persistentFields).find((field) => field in environment);
  if (persistentField && !opensEnvironment(request))
    return flawIn(
      persistentField,
      'is only for a persistent environment; make one with actionType: environment',
    );
  if (environment.id !== undefined)
    return request.actionType === 'template'
      ? flawIn('id', 'cannot go with a template, which is built afresh')
      : undefined;
  if (request.actionType === 'environment' && !createsEnvironment(request))
    return flawIn('id', 'is required');
  if (request.actionType === 'shell' && request.actionPayload.background)
    return flawIn('id', 'is required for a background action, which needs a persistent environment');
  return undefined;
}

/**
 * Finds a mismatch between the action and `environment.kind`, such as a command in a browser environment. If
 * the request names an existing environment, call this only after binding has filled in that environment's
 * kind.
 */
export function findWrongKind(request: Action & { environment: Environment }): Flaw | undefined {
  const { actionType, environment } = request;
  const path = ['environment', 'kind'];
  if (actionType === 'desktop' && environment.id !== undefined && environment.kind !== 'desktop')
    return {
      path,
      message: `is "${environment.kind}", which has no screen; create an environment with kind "desktop"`,
    };
  const runsCode =
    environment.start || (needsOfAction(request).sandbox && !['browser', 'environment'].includes(actionType));
  return environment.kind === 'browser' && runsCode
    ? {
        path,
        message:
          'is "browser", which takes no command, code or file access; use an environment with kind "code"',
      }
    : undefined;
}

export type { Background } from '../shared/observation.js';
