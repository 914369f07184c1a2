import type { Observation } from '../../shared/observation.js';
import type { OperationListing, OperationRecord } from '../../shared/record.js';
import type { Ledger } from './ledger.js';
import type { Operation } from './operation.js';

/** The final Observation, or what can be said so far. */
export function observe(operation: Operation): Observation {
  if (operation.observation) return operation.observation;
  const { operationId, runId, status, phase, progress, outcome, armedAt } = operation;
  const sofar: Observation = {
    operationId,
    runId,
    status,
    effect: outcome?.effect ?? (armedAt ? 'unknown' : 'none'),
    summary: progress ?? `Running: ${phase}`,
    phase,
    progress,
    evidence: [],
    artifacts: [],
    blocked: [],
  };
  if (status !== 'unknown') return sofar;
  const message = `Host ${operation.host} stopped answering after the action began. Bring it back, and the true result follows.`;
  return {
    ...sofar,
    error: { code: 'host_unreachable', message },
    recovery: { sentAt: armedAt, whyNotResent: 'It may still be running on its host.' },
  };
}

export function listingOf(operation: Operation): OperationListing {
  const { operationId, runId, actionType, status, createdAt } = operation;
  return { operationId, runId, actionType, status, summary: observe(operation).summary, createdAt };
}

export async function recordOf(ledger: Ledger, operation: Operation): Promise<OperationRecord> {
  const { key, host, provider, workflowId } = operation;
  return {
    operationId: operation.operationId,
    runId: operation.runId,
    status: operation.status,
    identity: operation.identity,
    fingerprint: operation.fingerprint,
    request: await ledger.operations.requestOf(key),
    ticket: operation.ticket,
    placement: { host, provider, sandboxId: key, workflowId },
    timeline: await ledger.operations.timelineOf(key),
    createdAt: operation.createdAt,
    startedAt: operation.armedAt,
    cancelRequestedAt: operation.cancelRequestedAt,
    savedAt: operation.savedAt,
    finishedAt: operation.finishedAt,
    releasedAt: operation.releasedAt,
    usage: operation.outcome?.usage,
    manifest: operation.manifest,
    preconditions: operation.preconditions ?? [],
    evidence: operation.evidence ?? [],
    artifacts: await ledger.artifacts.ofOperation(key),
    skippedArtifacts: operation.saving?.skipped ?? [],
    egress: await ledger.egressEvents.ofOperation(key),
    observation: observe(operation),
  };
}
