import type { Widening } from '../../../request/network-widening.js';
import {
  type EndReason,
  type EnvironmentState,
  type EnvironmentView,
  persistentDefaults,
  type ServerOwner,
} from '../../../request/persistent-environment.js';
import { WritError } from '../../../shared/errors.js';
import type { JsonObject } from '../../../shared/json.js';
import type { Manifest } from '../../../shared/record.js';

/** The state that an environment will have once it has stopped, and why it is stopping. */
export interface Ending {
  to: 'paused' | 'destroyed';
  reason: EndReason;
  /** Stop without saving a snapshot. */
  discard?: boolean;
  /** Save no memory image, whatever the environment's `persistence`. */
  filesOnly?: boolean;
}

export interface PersistentEnvironment {
  /** Writ's own id. Unlike the caller's `environmentId`, no other environment ever reuses it. */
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
  /**
   * The id of the latest sandbox, which is the key of the create, resume or fork that made the sandbox. If a call
   * to a stdio target made the sandbox, the id begins with that call's key.
   */
  sandboxId: string;
  /** Parts of the creating request as the caller wrote them, without the workspace's initial content. */
  spec: Record<'environment' | 'resourceBudget', JsonObject> & {
    preconditions?: JsonObject[];
    /** A resume or a fork makes these rules part of `environment.network`. */
    widenings?: Widening[];
    /** Set if Writ keeps the environment for the server of a stdio target. */
    server?: ServerOwner;
  };
  manifest?: Manifest;
  snapshot?: string;
  /** The URI of the workspace's changes, as they were when the environment last stopped. */
  changes?: string;
  /** Set in the state `stopping`. */
  ending?: Ending;
  endedFor?: EndReason;
  lostAt?: string;
  /** Why the environment could not be saved. After a loss, where its remaining files are. */
  problem?: string;
  /** The key of the operation that created the environment. */
  createdBy: string;
  createdAt: string;
  /** When the environment was last used. Its idle time counts from here. */
  activeAt: string;
  expiresAt?: string;
}

/** The states in which an environment has a sandbox. */
export const LIVE: EnvironmentState[] = ['provisioning', 'started', 'ready', 'stopping'];

export const isResumable = ({ state, snapshot, endedFor }: PersistentEnvironment): boolean =>
  snapshot !== undefined && (state === 'paused' || (state === 'destroyed' && endedFor !== 'request'));

/**
 * The state in which a time limit leaves an environment. A stdio server's environment is only paused, so that
 * retention keeps its files.
 */
export const stateAfterTimeLimit = ({ spec }: PersistentEnvironment): Ending['to'] =>
  spec.server ? 'paused' : 'destroyed';

export function viewOfEnvironment(environment: PersistentEnvironment): EnvironmentView {
  const { environmentId, key, runId, state, spec, createdAt, activeAt, expiresAt } = environment;
  const { endedFor, lostAt, problem, snapshot, manifest } = environment;
  const { persistence, idleSeconds, ttlSeconds } = { ...persistentDefaults, ...spec.environment };
  return {
    environmentId,
    workspaceId: `ws-${key}`,
    runId,
    server: spec.server,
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

/** The error for an environment that cannot take an action now, with advice for its state. */
export function notReady(environment: PersistentEnvironment): WritError {
  if (isResumable(environment)) return unavailable(environment, 'Bring it back with `writ env resume`');
  return unavailable(
    environment,
    LIVE.includes(environment.state) ? 'Wait for it, and read it with `writ env get`' : 'Create another',
  );
}
