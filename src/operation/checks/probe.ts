import { type Action, needsOfAction } from '../../channels/actions.js';
import { snapshotContextOf } from '../../environments/saving.js';
import { restoreSeeds, seedsOf } from '../../environments/seeds.js';
import { restoreSnapshot, rootsOf, type SnapshotContext } from '../../environments/snapshot.js';
import type { Check } from '../../request/check.js';
import { keepsSandbox } from '../../request/needs.js';
import { writesLost } from '../../sandboxes/errors.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import type { SharedFolder } from '../../sandboxes/sandbox-spec.js';
import { copyFolder, overwriteFiles } from '../../sandboxes/transfer.js';
import { WritError } from '../../shared/errors.js';
import { SANDBOX_HOME, WORKSPACE } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import type { Outcome } from '../../shared/outcome.js';
import { type Attempt, perform, readOnlyAttempt } from '../attempt.js';
import { resolveFiles } from '../contents.js';
import { type Step, sandboxOf, sandboxSpecOf } from '../step.js';
import { fillWorkspace } from '../steps/prepare.js';
import { openProbeNetwork } from './probe-network.js';

const PATHS: Record<SharedFolder, string> = { workspace: WORKSPACE, home: SANDBOX_HOME };

/** The sandbox in which probes run, on a throwaway copy of the operation's workspace. */
export async function probeSandboxOf(step: Step): Promise<Sandbox> {
  return { ...(await sandboxOf(step)), id: `${step.operation.key}-view` };
}

interface ProbeOptions {
  /** Files to write over the copy of the workspace. */
  files?: Check['files'];
  home?: Check['home'];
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
  { files = {}, home, sharesLoopback = false }: ProbeOptions = {},
): Promise<Outcome> {
  const needs = needsOfAction(attempt.action).sandbox;
  const hasWorkspace = keepsSandbox(step.request);
  if (!needs || (needs === 'read' && hasWorkspace)) return perform(step, attempt);
  const sandbox = await sandboxOf(step);
  const probeSandbox = await probeSandboxOf(step);
  const { request, progress } = step;
  const signal = AbortSignal.any([step.cancelled, step.interrupted]);
  await probeSandbox.provider.destroy(probeSandbox.id);
  try {
    const isRelayed = request.binding !== undefined && !(sharesLoopback && sandbox.provider.canShareLoopback);
    const networkOf = request.binding && !isRelayed ? sandbox.id : undefined;
    const folders: SharedFolder[] = home === 'copy' ? ['workspace', 'home'] : ['workspace'];
    const copyOf = hasWorkspace ? { id: sandbox.id, folders } : undefined;
    const { overlay } = await probeSandbox.provider.create(
      probeSandbox.id,
      { ...sandboxSpecOf(request), networkOf, copyOf },
      { signal, progress },
    );
    if (!hasWorkspace) await fillFromRequest(step, probeSandbox, signal);
    else {
      if (home !== 'copy') await restoreTemplateHome(step, probeSandbox);
      if (!overlay) for (const name of folders) await copyFolder(sandbox, probeSandbox, PATHS[name], signal);
    }
    if (Object.keys(files).length > 0) await overwriteFiles(probeSandbox, await resolveFiles(step, files));
    const network = isRelayed
      ? () => openProbeNetwork(step, attempt, probeSandbox, { anyProtocol: sharesLoopback })
      : attempt.network;
    // The home's programs come last on PATH, so that the workload cannot replace `node` or `grep` for the probe.
    const homeTools = home === 'copy' ? 'last' : undefined;
    const outcome = await perform(step, { ...attempt, sandbox: probeSandbox, network, homeTools });
    // A file whose write was lost reads as zeros through an overlay, with no error.
    if (overlay && (await sandbox.provider.hasLostWrites(sandbox.id))) throw writesLost(sandbox.id);
    return outcome;
  } finally {
    await probeSandbox.provider.destroy(probeSandbox.id);
  }
}

/** Gives the probe of an action that has no sandbox the files that the request names. */
async function fillFromRequest(step: Step, probeSandbox: Sandbox, signal: AbortSignal): Promise<void> {
  const seeds = await seedsOf(step, step.request.environment.workspace.snapshot);
  await restoreSeeds(snapshotsIn(step, probeSandbox), seeds);
  await fillWorkspace(step, probeSandbox, signal);
}

/** A fresh home comes from the template, so that settings which the workload wrote cannot influence the probe. */
async function restoreTemplateHome(step: Step, probeSandbox: Sandbox): Promise<void> {
  const { template } = await seedsOf(step);
  if (template) await restoreSnapshot(snapshotsIn(step, probeSandbox), template, rootsOf([SANDBOX_HOME]));
}

const snapshotsIn = (step: Step, sandbox: Sandbox): SnapshotContext =>
  snapshotContextOf(step, step.operation.tenant, sandbox, step.request.resourceBudget.diskMb);
