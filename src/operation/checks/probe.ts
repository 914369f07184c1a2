import { type Action, needsOfAction } from '../../channels/actions.js';
import { snapshotContextOf } from '../../environments/saving.js';
import { restoreSeeds, seedsOf } from '../../environments/seeds.js';
import { restoreSnapshot, rootsOf } from '../../environments/snapshot.js';
import type { Check } from '../../request/check.js';
import { keepsSandbox } from '../../request/needs.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { copyWorkspace, overwriteFiles } from '../../sandboxes/transfer.js';
import { WritError } from '../../shared/errors.js';
import { SANDBOX_HOME } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import type { Outcome } from '../../shared/outcome.js';
import { type Attempt, perform, readOnlyAttempt } from '../attempt.js';
import { resolveFiles } from '../contents.js';
import { type Step, sandboxOf, sandboxSpecOf } from '../step.js';
import { fillWorkspace } from '../steps/prepare.js';
import { openProbeNetwork } from './probe-network.js';

/** The sandbox in which probes run, on a throwaway copy of the operation's workspace. */
export async function probeSandboxOf(step: Step): Promise<Sandbox> {
  return { ...(await sandboxOf(step)), id: `${step.operation.key}-view` };
}

interface ProbeOptions {
  /** Files to write over the copy of the workspace. */
  files?: Check['files'];
  timeoutMs?: number;
  /**
   * If true, the probe shares the environment's loopback interface: it can use any protocol with the servers
   * there, and so also write to them. By default only its HTTP reads are relayed.
   */
  sharesLoopback?: boolean;
}

/** Runs a probe once, and returns its result. Throws `evidence_unavailable` if the probe gave no result. */
export async function readProbe(
  step: Step,
  probe: Action,
  { timeoutMs, ...options }: ProbeOptions,
): Promise<JsonObject> {
  const { ranToEnd, result, error } = await performIsolated(
    step,
    { ...readOnlyAttempt(step, probe, 'probe'), timeoutMs },
    options,
  );
  if (ranToEnd && result) return result;
  throw new WritError('evidence_unavailable', `${error?.code}: ${error?.message}`);
}

/** Runs a supporting action, such as a probe, where that action cannot change the operation's workspace. */
export async function performIsolated(
  step: Step,
  attempt: Attempt,
  { files = {}, sharesLoopback = false }: ProbeOptions = {},
): Promise<Outcome> {
  const needs = needsOfAction(attempt.action).sandbox;
  const hasWorkspace = keepsSandbox(step.request);
  if (!needs || (needs === 'read' && hasWorkspace)) return perform(step, attempt);
  const sandbox = await sandboxOf(step);
  const probeSandbox = await probeSandboxOf(step);
  const { request, operation, progress } = step;
  const signal = AbortSignal.any([step.cancelled, step.interrupted]);
  await probeSandbox.provider.destroy(probeSandbox.id);
  try {
    const isRelayed = request.binding !== undefined && !sharesLoopback;
    const networkOf = request.binding && !isRelayed ? sandbox.id : undefined;
    await probeSandbox.provider.create(
      probeSandbox.id,
      { ...sandboxSpecOf(request), networkOf },
      { signal, progress },
    );
    // The probe's home comes from the template, so that settings which the workload wrote cannot influence the probe.
    const startingSnapshots = await seedsOf(
      step,
      hasWorkspace ? undefined : request.environment.workspace.snapshot,
    );
    const snapshots = snapshotContextOf(step, operation.tenant, probeSandbox, request.resourceBudget.diskMb);
    if (!hasWorkspace) await restoreSeeds(snapshots, startingSnapshots);
    else if (startingSnapshots.template)
      await restoreSnapshot(snapshots, startingSnapshots.template, rootsOf([SANDBOX_HOME]));
    await (hasWorkspace
      ? copyWorkspace(sandbox, probeSandbox, signal)
      : fillWorkspace(step, probeSandbox, signal));
    if (Object.keys(files).length > 0) await overwriteFiles(probeSandbox, await resolveFiles(step, files));
    const network = isRelayed ? () => openProbeNetwork(step, attempt.action, probeSandbox) : attempt.network;
    return await perform(step, { ...attempt, sandbox: probeSandbox, network });
  } finally {
    await probeSandbox.provider.destroy(probeSandbox.id);
  }
}
