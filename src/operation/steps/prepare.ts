import { addAbortSignal, pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { startDisplay } from '../../environments/display.js';
import { lockfilesOf, manifestFor, toolVersionsOf } from '../../environments/manifest.js';
import type { MemoryImage } from '../../environments/memory/image.js';
import { imageToRestore, withWayToFiles } from '../../environments/memory/restore.js';
import { claimEnvironment, readOnlyGlobsOf } from '../../environments/opening.js';
import { openProfile } from '../../environments/profile.js';
import { readOnlyMountsFor } from '../../environments/read-only.js';
import { snapshotContextOf } from '../../environments/saving.js';
import { baseOf, preferredImageOf, restoreSeeds, seedsOf } from '../../environments/seeds.js';
import { restoreVolumes } from '../../environments/volumes.js';
import { hasDisplay } from '../../request/needs.js';
import { createsEnvironment } from '../../request/persistent-environment.js';
import { writesLost } from '../../sandboxes/errors.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { importTar, packFiles } from '../../sandboxes/transfer.js';
import { hasCode, messageOf, WritError } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { cancelledBeforeStart, neverStarted } from '../../shared/outcome.js';
import type { Manifest } from '../../shared/record.js';
import { formatBytes } from '../../shared/text.js';
import { Moved } from '../../stores/ledger/operations/row-updater.js';
import { baselineOf } from '../changes.js';
import { clone } from '../clone.js';
import { resolveFiles } from '../contents.js';
import { assertApprovedCanRunAlone } from '../join-environment.js';
import { remainingOf } from '../remaining.js';
import { type Step, sandboxOf, sandboxSpecOf } from '../step.js';

/** Makes the operation's sandbox, and fills its workspace. */
export async function prepare(step: Step): Promise<void> {
  const { operation, request, ledger, cancelled, interrupted } = step;
  if (!remainingOf(operation, request).prepare) return;
  await ledger.transitions.enter(operation.key, 'prepare');
  const signal = AbortSignal.any([cancelled, interrupted]);
  try {
    signal.throwIfAborted();
    await assertApprovedCanRunAlone(step);
    const manifest = await provision(step, signal);
    await ledger.transitions.markPrepared(operation.key, manifestFor(manifest, request));
  } catch (error) {
    if (error instanceof Moved) throw error;
    if (!cancelled.aborted && (interrupted.aborted || hasCode(error, 'store_unavailable'))) throw error;
    const failure = cancelled.aborted ? cancelledBeforeStart() : await asProvisionFailure(step, error);
    await ledger.transitions.recordOutcome(operation.key, operation.round, neverStarted(failure));
  }
}

async function provision(step: Step, signal: AbortSignal): Promise<Manifest> {
  const { operation, request, ledger, progress } = step;
  const { workspace, volumes } = request.environment;
  const sandbox = await sandboxOf(step);
  const { provider, id } = sandbox;
  const snapshots = snapshotContextOf(step, operation.tenant, sandbox, request.resourceBudget.diskMb);
  const origin = request.binding ? await claimEnvironment(step, request.binding) : workspace.snapshot;
  await openProfile(step, id);
  const seeds = await seedsOf(step, origin);
  // No action has run yet, so it is safe to destroy what an earlier try left.
  await provider.destroy(id);
  const image = await imageToRestore(step, seeds.snapshot);
  const create = async (memory?: MemoryImage['open']): Promise<Manifest> => {
    const spec = {
      ...sandboxSpecOf(request),
      base: baseOf(snapshots, seeds),
      preferredImage: preferredImageOf(seeds, request.environment.imageRef),
      sharesPids: request.binding !== undefined,
      memory,
    };
    const created = await provider.create(id, spec, { signal, progress });
    await step.fault('prepare.after-create');
    return created;
  };
  const startFromFiles = async (): Promise<Manifest> => {
    const created = await create();
    const tools = await toolVersionsOf(sandbox, created);
    const unrestoredSystem = created.overlay ? undefined : await restoreSeeds(snapshots, seeds, created);
    return { ...created, tools, unrestoredSystem };
  };
  const startFromMemory = async ({ open }: MemoryImage): Promise<Manifest> => ({
    ...(await create(open).catch((error) => Promise.reject(withWayToFiles(request, error)))),
    tools: seeds.snapshot?.manifest?.tools,
  });
  const manifest = await (image ? startFromMemory(image) : startFromFiles());
  // An environment that goes on from its memory has its volumes and its read-only paths already.
  const continuedSince = createsEnvironment(request) ? undefined : image?.savedAt;
  await fillWorkspace(step, sandbox, signal);
  const contents = await restoreVolumes(ledger, snapshots, volumes, {
    holder: id,
    hasOwnCopies: origin !== undefined,
    keptSince: continuedSince,
  });
  if (workspace.readOnly.length > 0 && !continuedSince) {
    const globs = await readOnlyGlobsOf(step);
    const mounts = await readOnlyMountsFor(snapshots.tools, globs, { owner: operation.tenant });
    manifest.mounts = (await provider.setMounts(id, mounts, { signal, progress })).mounts;
  }
  const baseline = await baselineOf(step, sandbox);
  if (hasDisplay(request)) await startDisplay(sandbox, signal);
  if (origin) await ledger.transitions.recordOrigin(operation.key, origin);
  // An environment is ready only once its files have reached the host's disk.
  if (request.binding) await provider.flush(id);
  if (await provider.hasLostWrites(id)) throw writesLost(id);
  const isFilled = workspace.archive || workspace.git || Object.keys(workspace.files).length > 0;
  return {
    ...manifest,
    baseline,
    sharedBytes: manifest.overlay ? seeds.template?.artifact.bytes : undefined,
    lockfiles: isFilled
      ? await lockfilesOf(snapshots.tools)
      : (seeds.snapshot ?? seeds.template)?.manifest?.lockfiles,
    // Record no volume hashes for a persistent environment. It writes to its volumes, so a later resume would
    // report its own writes as drift (a difference from the saved manifest).
    volumes: request.binding ? undefined : contents,
  };
}

/**
 * Puts the request's `workspace` into the sandbox: the git clone, then the archive, then the listed files.
 */
export async function fillWorkspace(step: Step, sandbox: Sandbox, signal: AbortSignal): Promise<void> {
  const { artifacts, operation, request, progress } = step;
  const { archive, files } = request.environment.workspace;
  let bytes = 0;
  async function* withinBudget(tar: Readable): AsyncGenerator<Buffer> {
    for await (const chunk of addAbortSignal(signal, tar)) {
      bytes += chunk.length;
      if (bytes > request.resourceBudget.diskMb * MiB) {
        throw new WritError(
          'disk_full',
          'The workspace is larger than the disk. Raise resourceBudget.diskMb.',
        );
      }
      if (bytes > 16 * MiB) progress(`Filling the workspace: ${formatBytes(bytes)}`);
      yield chunk;
    }
  }
  const unpack = (tar: Readable): Promise<void> => importTar(sandbox, Readable.from(withinBudget(tar)));

  await clone(step, sandbox, signal);
  if (archive) {
    const artifact = await artifacts.describe(operation.tenant, archive);
    const stored = await artifacts.open(operation.tenant, artifact);
    // The callback is empty because an error in the pipeline also reaches the reader of its last stream.
    await unpack(artifact.mime === 'application/gzip' ? pipeline(stored, createGunzip(), () => {}) : stored);
  }
  if (Object.keys(files).length > 0) await unpack(packFiles(await resolveFiles(step, files)));
}

async function asProvisionFailure(step: Step, error: unknown): Promise<WritError> {
  const { provider, id } = await sandboxOf(step);
  const isNoSpace = /no space left on device/i.test(messageOf(error));
  if ((await provider.hasLostWrites(id)) || (isNoSpace && step.host.isLowOnDisk))
    return new WritError(
      'host_disk_full',
      "The host's disk filled while the sandbox was being set up. Free some space, then send a new operationId.",
    );
  if (isNoSpace || /File size limit exceeded/.test(messageOf(error)))
    return new WritError('disk_full', 'Its files are larger than the disk. Raise resourceBudget.diskMb.');
  if (error instanceof WritError && !hasCode(error, 'not_found', 'sandbox_lost', 'artifact_quarantined'))
    return error;
  // Writ's own errors already say what to do.
  if (error instanceof WritError)
    return new WritError('provision_failed', `The sandbox could not be set up: ${error.message}`);
  return new WritError(
    'provision_failed',
    `The sandbox could not be set up: ${messageOf(error)}. Check the environment (an archive must be a tar or tar.gz), or run \`writ doctor\`.`,
  );
}
