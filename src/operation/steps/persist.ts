import { existsSync } from 'node:fs';
import { Readable } from 'node:stream';
import { SBOM_PATH, sbomOf } from '../../egress/packages/sbom.js';
import { snapshotContextOf } from '../../environments/saving.js';
import { saveVolumes } from '../../environments/volumes.js';
import type { Artifact } from '../../shared/artifact.js';
import { type Failure, hasCode, WritError } from '../../shared/errors.js';
import type { Outcome } from '../../shared/outcome.js';
import { type Collected, collect } from '../artifacts/collect.js';
import { provenanceOf } from '../artifacts/provenance.js';
import { storeChanges } from '../changes.js';
import { remainingOf } from '../remaining.js';
import { type Step, sandboxOf } from '../step.js';

/** Saves output and artifacts. This throws, and so is retried, until they are in the store or provably lost. */
export async function persist(step: Step): Promise<void> {
  const { operation, request, ledger } = step;
  if (!remainingOf(operation, request).persist) return;
  await ledger.transitions.enter(operation.key, 'persist');

  let outputs: Artifact[] = [];
  let collected: Collected = { stored: [], skipped: [], ...operation.saving };
  try {
    outputs = [...(await storeOutput(step)), ...(await storeReports(step))];
    // The workspace is saved only once. When a doubt is resolved later, only the new answer is saved.
    if (request.artifacts.length > 0 && !operation.saving) collected = await collect(step);
    if (!request.binding && !operation.saving) {
      collected.error = (await storeVolumes(step)) ?? collected.error;
      collected.changes = await storeChanges(step);
    }
  } catch (error) {
    if (!hasCode(error, 'sandbox_lost')) throw error;
    collected.skipped = request.artifacts.map((path) => ({ path, reason: 'sandbox_lost' }));
    collected.error = error.failure;
  }
  const { stored, ...saving } = collected;
  await ledger.artifacts.add(operation.tenant, operation.key, [
    ...outputs,
    ...stored,
    ...(await storeSbom(step)),
  ]);
  await step.fault('persist.after-store');
  await ledger.transitions.markSaved(operation.key, operation.round, saving);
}

/** Saves a one-off sandbox's volumes. A persistent environment saves its volumes when it stops. */
async function storeVolumes(step: Step): Promise<Failure | undefined> {
  const { operation, request, ledger } = step;
  const { volumes } = request.environment;
  if (Object.keys(volumes).length === 0 || !operation.manifest) return undefined;
  const snapshots = snapshotContextOf(
    step,
    operation.tenant,
    await sandboxOf(step),
    request.resourceBudget.diskMb,
  );
  try {
    await saveVolumes(ledger, snapshots, volumes, operation.key);
    return undefined;
  } catch (error) {
    if (hasCode(error, 'snapshot_failed'))
      return {
        code: error.code,
        message: `${error.message} It keeps its earlier content, and this action's changes to it are lost.`,
      };
    throw error;
  }
}

function outputLost(): WritError {
  return new WritError(
    'sandbox_lost',
    'The action had ended, but its output was gone from its host before it could be saved. Read its effect and result before you send the work again.',
  );
}

async function storeOutput(step: Step): Promise<Artifact[]> {
  const { spooled, answers = [] } = step.operation.outcome ?? {};
  return spooled ? storeProcessOutput(step, spooled) : storeAnswers(step, answers);
}

async function storeProcessOutput(step: Step, spooled: NonNullable<Outcome['spooled']>): Promise<Artifact[]> {
  const { operation, artifacts } = step;
  const { provider, id } = await sandboxOf(step);
  const attached = await provider.attach(id, spooled.process);
  const stored: Artifact[] = [];
  for (const stream of spooled.streams) {
    const provenance = provenanceOf(operation, 'output', stream);
    const artifact = await attached?.saveOutput(stream, { artifacts, provenance });
    if (!artifact) throw outputLost();
    stored.push(artifact);
  }
  return stored;
}

async function storeAnswers({ operation, artifacts, spool }: Step, paths: string[]): Promise<Artifact[]> {
  const stored: Artifact[] = [];
  for (const path of paths) {
    const file = spool.fileOf(operation.key, path);
    if (!existsSync(file)) throw outputLost();
    stored.push(await artifacts.storeFile(file, provenanceOf(operation, 'output', path)));
  }
  return stored;
}

async function storeReports(step: Step): Promise<Artifact[]> {
  const reports = reportFiles(step);
  if (reports.some(({ file }) => !existsSync(file))) throw outputLost();
  return storeAsReports(step, reports);
}

/** Saves the reports of a route that has failed, in a folder named after that route. */
export function storeReportsOfRoute(step: Step, route: string): Promise<Artifact[]> {
  // If the operation has moved from another host, its spooled files are not here.
  const reports = reportFiles(step).filter(({ file }) => existsSync(file));
  return storeAsReports(
    step,
    reports.map(({ path, file }) => ({ path: `${route}/${path}`, file })),
  );
}

type ReportFile = { path: string; file: string };

function reportFiles({ operation: { key, outcome }, spool }: Step): ReportFile[] {
  return (outcome?.reports ?? []).map(({ path, spooled }) => ({ path, file: spool.fileOf(key, spooled) }));
}

async function storeAsReports({ operation, artifacts }: Step, reports: ReportFile[]): Promise<Artifact[]> {
  const stored: Artifact[] = [];
  for (const { path, file } of reports)
    stored.push(await artifacts.storeFile(file, provenanceOf(operation, 'report', path)));
  return stored;
}

async function storeSbom({ operation, ledger, artifacts }: Step): Promise<Artifact[]> {
  const packages = (await ledger.egressEvents.ofOperation(operation.key)).flatMap(
    (event) => event.package ?? [],
  );
  if (packages.length === 0) return [];
  const content = Readable.from([
    Buffer.from(`${JSON.stringify(sbomOf(operation, packages), undefined, 2)}\n`),
  ]);
  return [await artifacts.storeStream(content, provenanceOf(operation, 'report', SBOM_PATH))];
}
