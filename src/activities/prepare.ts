import { addAbortSignal, pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { hasCode, messageOf, WritError } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';
import { keepsSandbox } from '../shared/needs.js';
import { cancelledBeforeStart, neverStarted } from '../shared/outcome.js';
import { formatBytes } from '../shared/text.js';
import { clone } from './clone.js';
import type { Sandbox } from './sandboxes/provider.js';
import { importTar, packFiles } from './sandboxes/transfer.js';
import { resolveFiles, type Step, sandboxOf, sandboxSpecOf } from './step.js';

/** Creates the sandbox and fills its workspace. */
export async function prepare(step: Step): Promise<void> {
  const { operation, request, ledger, cancelled, interrupted, progress } = step;
  if (operation.manifest || operation.outcome || !keepsSandbox(request)) return;
  const sandbox = await sandboxOf(step);
  await ledger.transitions.enter(operation.key, 'prepare');
  const signal = AbortSignal.any([cancelled, interrupted]);
  try {
    signal.throwIfAborted();
    // Nothing has run yet, so whatever an earlier try left can go.
    await sandbox.provider.destroy(sandbox.id);
    const manifest = await sandbox.provider.create(sandbox.id, sandboxSpecOf(request), { signal, progress });
    await step.fault('prepare.after-create');
    await fillWorkspace(step, sandbox, signal);
    await ledger.transitions.markPrepared(operation.key, {
      ...manifest,
      network: request.environment.network.mode,
    });
  } catch (error) {
    if (!cancelled.aborted && (interrupted.aborted || hasCode(error, 'store_unavailable'))) throw error;
    const failure = cancelled.aborted ? cancelledBeforeStart() : asProvisionFailure(error);
    await ledger.transitions.recordOutcome(operation.key, operation.round, neverStarted(failure));
  }
}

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

  await clone(step, sandbox);
  if (archive) {
    const artifact = await artifacts.describe(operation.tenant, archive);
    const stored = await artifacts.open(operation.tenant, artifact);
    // An error in the pipeline reaches the reader through its last stream.
    await unpack(artifact.mime === 'application/gzip' ? pipeline(stored, createGunzip(), () => {}) : stored);
  }
  if (Object.keys(files).length > 0) await unpack(packFiles(await resolveFiles(step, files)));
}

function asProvisionFailure(error: unknown): WritError {
  if (hasCode(error, 'disk_full', 'provision_failed', 'ticket_expired', 'ticket_revoked', 'ticket_mismatch'))
    return error;
  return new WritError(
    'provision_failed',
    `The sandbox could not be set up: ${messageOf(error)}. Check the environment (an archive must be a tar or tar.gz), or run \`writ doctor\`.`,
  );
}
