import type { HostStep } from '../activities/index.js';
import type { Observation } from '../shared/observation.js';
import { localActivities } from './activities.js';
import { type RunningOperation, runOnHost } from './on-host.js';

type Step = (operation: RunningOperation) => Promise<void>;

const always =
  (step: HostStep): Step =>
  async (operation) => {
    operation.remaining = await runOnHost(step, operation);
  };

/** A step with no work is skipped, so the Temporal UI shows only what happened. */
const ifNeeded =
  (step: Exclude<HostStep, 'release'>): Step =>
  async (operation) => {
    if (operation.remaining?.[step]) await always(step)(operation);
  };

/** Makes the sandbox and fills its workspace. */
export const prepare = ifNeeded('prepare');

/**
 * Performs the action. If an earlier attempt has already started it, this attaches to that attempt instead.
 */
export const execute = ifNeeded('execute');

/** Tries once to find out whether an action in doubt had an effect. */
export const reconcile = always('reconcile');

/** Stores the output, artifacts and volumes, and retries until they are stored. */
export const persist = ifNeeded('persist');

/** Runs the request's checks, which independently confirm the action's effect. */
export const verify = ifNeeded('verify');

/**
 * Writes the final Observation. Returns undefined if the effect is in doubt, or if a cancel or a manual
 * resolution has just left more steps to run.
 */
export const settle = async ({ key, remaining }: RunningOperation): Promise<Observation | undefined> =>
  remaining?.reconcile ? undefined : localActivities.settle(key);

/** Destroys the sandbox. The ledger allows this only after `persist` and `settle`. */
export const release = always('release');
