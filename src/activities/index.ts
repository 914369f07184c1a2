import { setImmediate } from 'node:timers/promises';
import { Context } from '@temporalio/activity';
import { ApplicationFailure } from '@temporalio/common';
import pLimit from 'p-limit';
import { tendEnvironment } from '../environments/timer.js';
import type { ControlDependencies, Dependencies } from '../operation/dependencies.js';
import { isDone, type Remaining } from '../operation/remaining.js';
import { runStep, type Step } from '../operation/step.js';
import { type Admission, admit } from '../operation/steps/admit.js';
import { execute } from '../operation/steps/execute.js';
import { persist } from '../operation/steps/persist.js';
import { prepare } from '../operation/steps/prepare.js';
import { reconcile } from '../operation/steps/reconcile.js';
import { release } from '../operation/steps/release.js';
import { settle } from '../operation/steps/settle.js';
import { stop } from '../operation/steps/stop.js';
import { verify } from '../operation/steps/verify.js';
import { adoptOrphans, applyRetention, tidyHost, type Workflows } from '../operation/sweep.js';
import { HOST_AWAY } from '../scheduling/host-failover.js';
import { locate, type Placement } from '../scheduling/placement.js';
import { logFailure } from '../shared/background-failure.js';
import { type Failure, messageOf, WritError } from '../shared/errors.js';
import type { Observation } from '../shared/observation.js';
import { parseRuling } from '../shared/resolution.js';
import {
  type EnvironmentReference,
  MOVED_SIGNAL,
  type OperationReference,
  type SweepOptions,
} from '../shared/temporal-names.js';
import { oneLine } from '../shared/text.js';
import { Moved } from '../stores/ledger/operations/row-updater.js';
import { observe } from '../stores/ledger/operations/views.js';

export type { Remaining } from '../operation/remaining.js';

const HEARTBEAT_EVERY_MS = 1000;

type Work = (step: Step) => Promise<void>;

/** These need only the ledger, so any control worker can run them. */
export interface ControlActivities {
  admit(input: unknown, workflowId: string): Promise<Admission>;
  locate(key: string): Promise<Placement>;
  requestCancel(key: string): Promise<void>;
  reportHostAway(key: string): Promise<void>;
  resolve(key: string, ruling: unknown): Promise<Failure | undefined>;
  settle(key: string): Promise<Observation | undefined>;
  /** Waits until it is no longer running. */
  awaitOutcome(key: string): Promise<Observation>;
  adoptOrphans(order: SweepOptions): ReturnType<typeof adoptOrphans>;
  applyRetention(): ReturnType<typeof applyRetention>;
}

export type HostActivities = Record<
  'prepare' | 'execute' | 'reconcile' | 'persist' | 'verify' | 'release',
  (key: string) => Promise<Remaining>
>;

export interface TidyActivities {
  tidyHost(): ReturnType<typeof tidyHost>;
}

export interface EnvironmentActivities {
  /** Gives the time until it should be asked again. Undefined once the environment has let go of the sandbox. */
  tendEnvironment(environment: EnvironmentReference): Promise<number | undefined>;
}

export interface HostSteps {
  activities: HostActivities & TidyActivities & EnvironmentActivities;
  /** Makes an admitted operation's empty sandbox while Temporal is still scheduling `execute`. */
  headStart(operation: OperationReference): void;
}

export interface KillActivities {
  stop(key: string): Promise<void>;
}

/** `headStart` is for a process that is also a host. */
export function createControlActivities(
  deps: ControlDependencies,
  workflows: Workflows,
  headStart?: HostSteps['headStart'],
): ControlActivities {
  const { operations, transitions, doubts } = deps.ledger;
  const oneAtATime = pLimit(1);
  return {
    async admit(input, workflowId) {
      const admission = await admit(deps, input, {
        workflowId,
        runId: Context.current().info.workflowExecution?.runId ?? '',
      });
      if (admission.role === 'driver' && admission.remaining.execute && !admission.remaining.prepare)
        headStart?.(admission.operation);
      return admission;
    },
    settle: (key) => settle(deps, key),
    locate: (key) => locate(deps, key),
    async requestCancel(key) {
      const { tenant, operationId, cancelRequestedAt } = await operations.get(key);
      // A revocation cancels the operation, and must not bar its id.
      if (!cancelRequestedAt) await operations.requestCancel(tenant, operationId);
    },
    async reportHostAway(key) {
      if (!(await operations.get(key)).host) return;
      await transitions.reportProgress(key, HOST_AWAY);
      await transitions.markUnknown(key);
    },
    async resolve(key, given) {
      try {
        const ruling = parseRuling(given);
        await doubts.resolve(await operations.get(key), ruling, ruling.by ?? 'a Temporal client');
        return undefined;
      } catch (error) {
        if (error instanceof WritError && error.code !== 'store_unavailable') return error.failure;
        throw error;
      }
    },
    adoptOrphans: (order) => attended((signal) => adoptOrphans(deps, workflows, order, signal)),
    applyRetention: () => attended((signal) => oneAtATime(() => applyRetention(deps, signal))),
    awaitOutcome: (key) =>
      attended(async (signal) => {
        const operation = await operations.watch(key, ({ status }) => status !== 'running', { signal });
        signal.throwIfAborted();
        return observe(operation);
      }),
  };
}

/** `leaving` aborts when the worker is to stop. Nothing else interrupts a step. `control` is for a process that is both. */
export function createHostSteps(
  deps: Dependencies,
  leaving: AbortSignal,
  control?: ControlDependencies,
): HostSteps {
  // A run that Temporal has given up on goes on, so that a command keeps its network and an answer
  // is not lost. Its successor waits for it.
  const inTurn = <T>(key: string, work: () => Promise<T>, superseded?: AbortSignal): Promise<T> =>
    deps.mutex.take(`operation ${key}`, work, superseded);

  const run = (key: string, work: Work, superseded?: AbortSignal): Promise<Remaining> =>
    inTurn(key, () => runStep(deps, key, leaving, work), superseded);

  const latestAttempts = new Map<string, AbortController>();

  /** An attempt that still waits for its turn gives way to the next, or retries would take every activity slot. */
  async function asLatestAttempt<T>(work: (superseded: AbortSignal) => Promise<T>): Promise<T> {
    const { workflowExecution, activityId } = Context.current().info;
    const id = `${workflowExecution?.runId} ${activityId}`;
    const attempt = new AbortController();
    latestAttempts.get(id)?.abort(new Error('A later attempt has taken over this step'));
    latestAttempts.set(id, attempt);
    try {
      return await attended(() => work(attempt.signal));
    } finally {
      if (latestAttempts.get(id) === attempt) latestAttempts.delete(id);
    }
  }

  /** The last step with work goes on to the end: a round trip through Temporal costs more than both that follow. */
  async function finish(key: string): Promise<Observation | undefined> {
    const observation = control && (await settle(control, key));
    if (!observation) return undefined;
    // Callers who wait on the ledger get their answer first.
    await setImmediate();
    // A failure is left to the workflow's own `release`, which retries it under that name.
    return run(key, release).then(
      () => observation,
      (error) => void deps.telemetry.stepFailed(key, error),
    );
  }

  const activity = (work: Work) => (key: string) =>
    asLatestAttempt(async (superseded) => {
      try {
        const remaining = await run(key, work, superseded);
        return isDone(remaining) && work !== release
          ? { ...remaining, observation: await finish(key) }
          : remaining;
      } catch (error) {
        const progress = `Trying again: ${oneLine(messageOf(error), 400)}`;
        if (leaving.aborted || error instanceof Moved || error === superseded.reason) throw error;
        deps.telemetry.stepFailed(key, error);
        await deps.ledger.transitions.reportProgress(key, progress).catch(logFailure('Reporting progress'));
        throw error;
      }
    });

  return {
    activities: {
      prepare: activity(prepare),
      execute: activity(execute),
      reconcile: activity(reconcile),
      persist: activity(persist),
      verify: activity(verify),
      release: activity(release),
      tidyHost: () => attended(() => tidyHost(deps)),
      tendEnvironment: (environment) => attended(() => tendEnvironment(deps, environment)),
    },
    headStart({ key, host }) {
      if (host !== deps.host.settings.id) return;
      // `execute` prepares too, and so meets any failure again.
      run(key, prepare).catch(logFailure('Preparing a sandbox early'));
    },
  };
}

export function createKillActivities(deps: Dependencies): KillActivities {
  return { stop: (key) => attended(() => stop(deps, key)) };
}

/** Heartbeats while the work runs, and gives every failure a code. All are retried, since each step is safe to, unless it has moved. */
async function attended<T>(work: (interrupted: AbortSignal) => Promise<T>): Promise<T> {
  const context = Context.current();
  const heart = setInterval(() => context.heartbeat(), HEARTBEAT_EVERY_MS);
  try {
    return await work(context.cancellationSignal);
  } catch (error) {
    if (error instanceof Moved) throw ApplicationFailure.nonRetryable(error.message, MOVED_SIGNAL);
    const type = error instanceof WritError ? error.code : 'internal';
    throw ApplicationFailure.fromError(error, { type, nonRetryable: false });
  } finally {
    clearInterval(heart);
  }
}
