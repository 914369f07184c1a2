import { enforceLifetime } from '../environments/timer.js';
import type { Dependencies } from '../operation/dependencies.js';
import { secretsOfEnvironment } from '../operation/known-secrets.js';
import type { Remaining } from '../operation/remaining.js';
import { execute } from '../operation/steps/execute.js';
import { persist } from '../operation/steps/persist.js';
import { prepare } from '../operation/steps/prepare.js';
import { reconcile } from '../operation/steps/reconcile.js';
import { release } from '../operation/steps/release.js';
import { verify } from '../operation/steps/verify.js';
import { tidyHost } from '../operation/sweep/tidy-host.js';
import type { EnvironmentReference } from '../shared/temporal-names.js';
import { withHeartbeat } from './heartbeat.js';
import type { StepRunner, StepWork } from './step-runner.js';

/** The steps that touch a sandbox or a target, and so must run on the operation's host. */
const hostSteps = { prepare, execute, reconcile, persist, verify, release };

export type HostStep = keyof typeof hostSteps;
export type HostActivities = Record<HostStep, (key: string) => Promise<Remaining>>;

/**
 * The same steps as local activities. A result of undefined means that the workflow must run the step again
 * as a regular activity.
 */
export type LocalHostActivities = Record<HostStep, (key: string) => Promise<Remaining | undefined>>;

export interface TidyActivities {
  /** The part of the periodic sweep that runs on each host, and removes leftover sandboxes. */
  tidyHost(): ReturnType<typeof tidyHost>;
}

export interface EnvironmentActivities {
  /**
   * Stops a persistent environment that has expired or been idle too long. Returns how many milliseconds to
   * wait before the next call, or undefined once the environment has no sandbox.
   */
  tendEnvironment(environment: EnvironmentReference): Promise<number | undefined>;
}

function forEachStep<T>(run: (key: string, work: StepWork) => T): Record<HostStep, (key: string) => T> {
  const entries = Object.entries(hostSteps).map(([name, work]) => [name, (key: string) => run(key, work)]);
  return Object.fromEntries(entries);
}

/** The activities on a host's own task queue. */
export function createHostActivities(
  deps: Dependencies,
  runner: StepRunner,
): HostActivities & TidyActivities & EnvironmentActivities {
  return {
    ...forEachStep((key, work) => runner.runAsActivity(key, work)),
    tidyHost: () => withHeartbeat(() => tidyHost(deps)),
    tendEnvironment: (environment) =>
      withHeartbeat(() =>
        enforceLifetime(
          { ...deps, secretsOf: (stopping) => secretsOfEnvironment(deps, stopping) },
          environment,
        ),
      ),
  };
}

/**
 * Without a `runner`, every step returns undefined. A worker without the host role still registers these
 * activities, because it may continue a workflow that began on a host's worker and calls them.
 */
export function createLocalHostActivities(runner?: StepRunner): LocalHostActivities {
  return forEachStep(async (key, work) => runner?.runAsLocalActivity(key, work));
}
