import { reportOfRouting } from '../../../request/routing.js';
import { basisOf, basisOfStored } from '../../../shared/effect-basis.js';
import { fitObservation } from '../../../shared/fit-observation.js';
import type { CheckResult, Observation } from '../../../shared/observation.js';
import { doubtOfWrite } from '../../../shared/outcome.js';
import type { OperationListing, OperationRecord } from '../../../shared/record.js';
import { reconciliationId } from '../../../shared/temporal-names.js';
import type { Ledger } from '../ledger.js';
import type { Operation } from './operation.js';

/** The final Observation, or what can be said so far, with what has happened since the action ended. */
export function observe(operation: Operation): Observation {
  const { resident, undoneBy, lostWrites, finishedAt } = operation;
  const observation = observeAction(operation);
  if (!resident && !undoneBy && !lostWrites) return observation;
  const lostSince = finishedAt && lostWrites?.[0];
  return fitObservation({
    ...observation,
    ...(lostSince && {
      status: 'unknown',
      effect: 'unknown',
      effectBasis: 'reported',
      ...doubtOfWrite(observation.summary, lostSince),
    }),
    undoneBy,
    writesInDoubt: lostWrites,
    background: resident?.report,
  });
}

/** Adds `duplicate: true` when the caller's `operationId` is not the Observation's own. */
export function asAnswerTo(operationId: string, observation: Observation): Observation {
  return observation.operationId === operationId ? observation : { ...observation, duplicate: true };
}

function observeAction(operation: Operation): Observation {
  const { observation: stored } = operation;
  if (stored) return { ...stored, effectBasis: stored.effectBasis ?? basisOfStored(stored) };
  const { operationId, runId, status, phase, progress, outcome, armedAt } = operation;
  const effect = outcome?.effect ?? (armedAt ? 'unknown' : 'none');
  const sofar: Observation = {
    operationId,
    runId,
    status,
    effect,
    effectBasis: basisOf({ ...outcome, effect }, [], operation.recovery?.resolution),
    summary: progress ?? `Running: ${phase}`,
    phase,
    progress,
    evidence: [],
    artifacts: [],
    blocked: [],
  };
  if (status !== 'unknown') return sofar;
  const message = `Host ${operation.host} stopped answering after the action began. Bring it back, and the true result follows; if it is gone for good, use \`writ host forget\`.`;
  return {
    ...sofar,
    error: { code: 'host_unreachable', message },
    recovery: { sentAt: armedAt, whyNotResent: 'It may still be running on its host.' },
  };
}

export function listingOf(operation: Operation): OperationListing {
  const { operationId, runId, actionType, createdAt } = operation;
  const { status, summary } = observe(operation);
  return { operationId, runId, actionType, status, summary, createdAt };
}

function stateIn(
  readings: Pick<CheckResult, 'name' | 'actual' | 'unavailable'>[],
): OperationRecord['state']['after'] {
  return readings
    .filter(({ unavailable }) => !unavailable)
    .map(({ name, actual }) => ({ name, values: actual }));
}

export async function recordOf(ledger: Ledger, operation: Operation): Promise<OperationRecord> {
  const { key, host, provider, workflowId, environmentKey } = operation;
  const { preconditions = [], evidence = [], baseline } = operation;
  const observation = observe(operation);
  const compensations = await ledger.operations.compensationsOf(key);
  return {
    operationId: operation.operationId,
    runId: operation.runId,
    status: observation.status,
    identity: operation.identity,
    fingerprint: operation.fingerprint,
    ...(await ledger.operations.requestOf(key)),
    routing: operation.routing && reportOfRouting(operation.routing),
    ticket: operation.ticket,
    placement: {
      host,
      workflowId,
      ...(provider && { provider, sandboxId: operation.sandboxId ?? key }),
      environmentId: environmentKey && (await ledger.environments.lookUp(environmentKey))?.environmentId,
      reconciliationId: operation.recovery && reconciliationId(key),
    },
    timeline: await ledger.operations.timelineOf(key),
    createdAt: operation.createdAt,
    placedAt: operation.placedAt,
    startedAt: operation.armedAt,
    cancelRequestedAt: operation.cancelRequestedAt,
    savedAt: operation.savedAt,
    finishedAt: operation.finishedAt,
    releasedAt: operation.releasedAt,
    expiredAt: operation.expiredAt,
    usage: operation.outcome?.usage,
    manifest: operation.manifest,
    preconditions,
    evidence,
    state: {
      before: stateIn([...preconditions, ...(baseline ? [{ name: 'recovery.lookup', ...baseline }] : [])]),
      after: stateIn(evidence),
    },
    recovery: operation.recovery,
    compensations: compensations.map(({ operationId, status }) => ({ operationId, status })),
    artifacts: await ledger.artifacts.ofOperation(key),
    skippedArtifacts: operation.saving?.skipped ?? [],
    egress: await ledger.egressEvents.ofOperation(key),
    observation,
  };
}
