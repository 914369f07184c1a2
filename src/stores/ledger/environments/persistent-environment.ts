import {
  type EndReason,
  type EnvironmentState,
  type EnvironmentView,
  persistentDefaults,
} from '../../../request/persistent-environment.js';
import { WritError } from '../../../shared/errors.js';
import type { JsonObject } from '../../../shared/json.js';
import type { Manifest } from '../../../shared/record.js';

/** Where a stop leads, and why. */
export interface Ending {
  to: 'paused' | 'destroyed';
  reason: EndReason;
  discard?: boolean;
}

export interface PersistentEnvironment {
  key: string;
  tenant: string;
  environmentId: string;
  /** Equals `environmentId` while the environment reserves that id. */
  heldId?: string;
  runId: string;
  state: EnvironmentState;
  /** The state to return to if the environment does not become ready. */
  fallback?: EnvironmentState;
  host: string;
  provider: string;
  /** The key of the operation that last opened the environment, which is also its sandbox's id. */
  sandboxId: string;
  /** Parts of the creating request as the caller wrote them, without the workspace's initial content. */
  spec: Record<'environment' | 'resourceBudget', JsonObject> & { preconditions?: JsonObject[] };
  manifest?: Manifest;
  snapshot?: string;
  /** Set in the state `stopping`. */
  ending?: Ending;
  endedFor?: EndReason;
  lostAt?: string;
  problem?: string;
  /** The key of the operation that created the environment. */
  createdBy: string;
  createdAt: string;
  activeAt: string;
  expiresAt?: string;
}

/** The states in which an environment has a sandbox. */
export const LIVE: EnvironmentState[] = ['provisioning', 'started', 'ready', 'stopping'];

export const isResumable = ({ state, snapshot, endedFor }: PersistentEnvironment): boolean =>
  snapshot !== undefined && (state === 'paused' || (state === 'destroyed' && endedFor !== 'request'));

export function viewOfEnvironment(environment: PersistentEnvironment): EnvironmentView {
  const { environmentId, key, runId, state, spec, createdAt, activeAt, expiresAt } = environment;
  const { endedFor, lostAt, problem, snapshot, manifest } = environment;
  const { persistence, idleSeconds, ttlSeconds } = { ...persistentDefaults, ...spec.environment };
  return {
    environmentId,
    workspaceId: `ws-${key}`,
    runId,
    state,
    persistence,
    idleSeconds,
    ttlSeconds,
    createdAt,
    activeAt,
    expiresAt,
    endedFor,
    lostAt,
    problem,
    snapshot,
    manifest,
  };
}

export function unavailable(
  { environmentId, state, endedFor }: PersistentEnvironment,
  advice: string,
): WritError {
  const why = endedFor && endedFor !== 'request' ? ` (${endedFor})` : '';
  return new WritError(
    'environment_unavailable',
    `Environment ${environmentId} is ${state}${why}. ${advice}.`,
  );
}

export function notReady(environment: PersistentEnvironment): WritError {
  if (isResumable(environment)) return unavailable(environment, 'Bring it back with `writ env resume`');
  return unavailable(
    environment,
    LIVE.includes(environment.state) ? 'Wait for it, and read it with `writ env get`' : 'Create another',
  );
}
