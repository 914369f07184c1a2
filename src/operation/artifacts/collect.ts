import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { pack } from 'tar-stream';
import { keepsSandbox } from '../../request/needs.js';
import { type Artifact, formatMode } from '../../shared/artifact.js';
import { limits, MiB } from '../../shared/limits.js';
import { artifactUri } from '../../stores/artifacts/artifacts.js';
import type { Saving } from '../../stores/ledger/operations/operation.js';
import { type Step, sandboxOf } from '../step.js';
import { discover } from './discover.js';
import { type ExportedFile, exportedFiles } from './exported-files.js';
import { provenanceOf } from './provenance.js';

const BUNDLE = 'artifacts.tar';

export interface Collected extends Saving {
  stored: Artifact[];
}

/** Stores the workspace files that the request asks for. */
export async function collect(step: Step): Promise<Collected> {
  const { request } = step;
  if (!keepsSandbox(request)) {
    const wanted = request.artifacts.filter((glob) => !glob.startsWith('!'));
    return { stored: [], skipped: wanted.map((path) => ({ path, reason: 'not_found' })) };
  }
  const sandbox = await sandboxOf(step);
  const requester = { owner: step.operation.tenant, signal: step.interrupted };
  const { names, skipped, overLimit } = await discover(requester, sandbox, request.artifacts);
  // Allow twice the disk size. Where the size is enforced only by periodic measuring, a workload can
  // overshoot it.
  const files = exportedFiles(sandbox, names, 2 * request.resourceBudget.diskMb * MiB, skipped);
  // Mask file names too: they come from the workload, so they can contain secrets.
  const maskPaths = <Entry extends { path: string }>(entries: Entry[]): Entry[] =>
    entries.map((entry) => ({ ...entry, path: step.known.maskText(entry.path) }));
  if (!overLimit && names.length <= limits.artifactFiles) {
    return { stored: maskPaths(await storeEach(step, files, names.length)), skipped: maskPaths(skipped) };
  }

  const message = overLimit
    ? `${overLimit} All the files that they might match are saved together as ${BUNDLE}.`
    : `The artifact globs match ${names.length} files, and the limit is ${limits.artifactFiles}. They are saved together as ${BUNDLE}. Narrow the globs, or pack the files in the command.`;
  return {
    stored: [await storeBundle(step, files)],
    skipped: maskPaths(skipped),
    error: { code: 'artifact_limit', message },
  };
}

async function storeEach(step: Step, files: AsyncIterable<ExportedFile>, count: number): Promise<Artifact[]> {
  const { tenant, key } = step.operation;
  const stored = new Map<string, Artifact>();
  for await (const { header, content } of files) {
    step.interrupted.throwIfAborted();
    if (count > 1) step.progress(`Saving artifacts: ${stored.size} of ${count}`);
    const path = header.name;
    const original = header.type === 'link' ? stored.get(header.linkname ?? '') : undefined;
    if (original) {
      await buffer(content);
      stored.set(path, { ...original, path, uri: artifactUri(tenant, key, 'file', path) });
    } else {
      const provenance = provenanceOf(step.operation, 'file', path, formatMode(header.mode ?? 0o644));
      stored.set(path, await step.artifacts.storeStream(content, provenance, step.known));
    }
  }
  return [...stored.values()];
}

function storeBundle(
  { artifacts, operation, known }: Step,
  files: AsyncIterable<ExportedFile>,
): Promise<Artifact> {
  const bundle = pack();
  const fill = async (): Promise<void> => {
    for await (const { header, content } of files) {
      if (header.type === 'link') bundle.entry(header, await buffer(content));
      else await pipeline(content, bundle.entry(header));
    }
    bundle.finalize();
  };
  fill().catch((error) => bundle.destroy(error));
  return artifacts.storeStream(Readable.from(bundle), provenanceOf(operation, 'file', BUNDLE), known);
}
