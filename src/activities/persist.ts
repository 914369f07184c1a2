import { existsSync } from 'node:fs';
import type { Artifact } from '../shared/artifact.js';
import { hasCode } from '../shared/errors.js';
import { type Collected, collect } from './collection/collect.js';
import { sandboxLost } from './sandboxes/supervised-provider.js';
import { remainingOf, type Step } from './step.js';

/** Saves output and artifacts. It throws, and so is retried, until they are in the store or provably gone. */
export async function persist(step: Step): Promise<void> {
  const { operation, request, ledger } = step;
  if (!remainingOf(operation, request).persist) return;
  await ledger.transitions.enter(operation.key, 'persist');

  let outputs: Artifact[] = [];
  let collected: Collected = { stored: [], skipped: [] };
  try {
    outputs = await storeOutput(step);
    if (request.artifacts.length > 0) collected = await collect(step);
  } catch (error) {
    if (!hasCode(error, 'sandbox_lost')) throw error;
    collected.skipped = request.artifacts.map((path) => ({ path, reason: 'sandbox_lost' }));
    collected.error = error.failure;
  }
  const { stored, ...saving } = collected;
  await ledger.artifacts.add(operation.tenant, operation.key, [...outputs, ...stored]);
  await ledger.transitions.markSaved(operation.key, saving);
}

async function storeOutput({ operation, sandbox, artifacts }: Step): Promise<Artifact[]> {
  const { tenant, key, outcome } = operation;
  if (!outcome?.spooled) return [];
  const attached = await sandbox.provider.attach(sandbox.id, outcome.spooled.process);
  const stored: Artifact[] = [];
  for (const stream of outcome.spooled.streams) {
    const file = attached?.outputFile(stream);
    if (!file || !existsSync(file)) throw sandboxLost(sandbox.id);
    stored.push(
      await artifacts.storeFile(file, {
        tenant,
        operationKey: key,
        origin: 'output',
        path: stream,
        mode: '0644',
      }),
    );
  }
  return stored;
}
