import { posix } from 'node:path';
import { type Action, needsOfAction } from '../../channels/actions.js';
import { snapshotContextOf } from '../../environments/saving.js';
import { preferredImageOf, restoreSeeds, seedsOf } from '../../environments/seeds.js';
import { rootsOf, type SnapshotContext } from '../../environments/snapshot.js';
import type { Check } from '../../request/check.js';
import { keepsSandbox } from '../../request/needs.js';
import { writesLost } from '../../sandboxes/errors.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { DROP_ROOT, hasRoot } from '../../sandboxes/root.js';
import type { SharedFolder } from '../../sandboxes/sandbox-spec.js';
import { copyFolder, drain, overwriteFiles } from '../../sandboxes/transfer.js';
import { WritError } from '../../shared/errors.js';
import { SANDBOX_HOME, WORKSPACE, WRITABLE_PATHS, withHome } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import type { Outcome } from '../../shared/outcome.js';
import type { Manifest } from '../../shared/record.js';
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
  const { action } = attempt;
  const needs = needsOfAction(action).sandbox;
  if (!needs) return perform(step, attempt);
  const hasWorkspace = keepsSandbox(step.request);
  const sandbox = await sandboxOf(step);
  // Root can replace the utilities that read a file, so the file is read in the probe's sandbox.
  const readsCopy = hasWorkspace && action.actionType === 'files' && needs === 'read' && hasRoot(sandbox);
  if (needs === 'read' && hasWorkspace && !readsCopy) return perform(step, attempt);
  const folders: SharedFolder[] = home === 'copy' ? ['workspace', 'home'] : ['workspace'];
  const copied = new Set(folders.map((name) => PATHS[name]));
  if (readsCopy && 'path' in action.actionPayload) copied.add(writableFolderOf(action.actionPayload.path));
  const probeSandbox = await probeSandboxOf(step);
  const { request, progress } = step;
  const signal = AbortSignal.any([step.cancelled, step.interrupted]);
  await probeSandbox.provider.destroy(probeSandbox.id);
  try {
    const usesServers = request.binding !== undefined && !readsCopy;
    const isRelayed = usesServers && !(sharesLoopback && sandbox.provider.canShareLoopback);
    const networkOf = usesServers && !isRelayed ? sandbox.id : undefined;
    const copyOf = hasWorkspace ? { id: sandbox.id, folders } : undefined;
    const { template } = await seedsOf(step);
    const manifest = await probeSandbox.provider.create(
      probeSandbox.id,
      {
        ...sandboxSpecOf(request),
        networkOf,
        copyOf,
        preferredImage: preferredImageOf({ template }, request.environment.imageRef),
      },
      { signal, progress },
    );
    const { overlay } = manifest;
    if (!hasWorkspace) await fillFromRequest(step, probeSandbox, manifest, signal);
    else {
      // A fresh home comes from the template, so that settings which the workload wrote cannot influence the probe.
      const roots = copied.has(SANDBOX_HOME) ? [] : rootsOf([SANDBOX_HOME]);
      await restoreSeeds(snapshotsIn(step, probeSandbox), { template }, manifest, roots);
      if (!overlay) for (const path of copied) await copyFolder(sandbox, probeSandbox, path, signal);
    }
    // A probe may run the workload's code, which as root could forge the probe's result.
    if (hasRoot(probeSandbox))
      await drain(
        await probeSandbox.provider.tool(probeSandbox.id, { script: DROP_ROOT, overridePermissions: true }),
      );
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

/** Throws for a path elsewhere: a probe does not get the workload's system, so it would read the image's file instead. */
function writableFolderOf(path: string): string {
  const absolute = posix.resolve(WORKSPACE, withHome(path));
  const folder = WRITABLE_PATHS.find((one) => `${absolute}/`.startsWith(`${one}/`));
  if (folder) return folder;
  throw new WritError(
    'evidence_unavailable',
    `Where a command can become root, a probe reads only below ${WRITABLE_PATHS.join(', ')}. Have the command copy ${path} there.`,
  );
}

/** Gives the probe of an action that has no sandbox the files that the request names. */
async function fillFromRequest(
  step: Step,
  probeSandbox: Sandbox,
  manifest: Manifest,
  signal: AbortSignal,
): Promise<void> {
  const { snapshot, template } = await seedsOf(step, step.request.environment.workspace.snapshot);
  // A snapshot's system changes are an earlier workload's.
  const seeds = { template, snapshot: snapshot && { ...snapshot, system: undefined } };
  await restoreSeeds(snapshotsIn(step, probeSandbox), seeds, manifest);
  await fillWorkspace(step, probeSandbox, signal);
}

const snapshotsIn = (step: Step, sandbox: Sandbox): SnapshotContext =>
  snapshotContextOf(step, step.operation.tenant, sandbox, step.request.resourceBudget.diskMb);
