import type { ExecutionRequest } from '../request/request.js';
import { currentOf } from '../request/routing.js';
import { type Artifact, describeQuarantine } from '../shared/artifact.js';
import { basisOf } from '../shared/effect-basis.js';
import type { Failure } from '../shared/errors.js';
import { fitObservation } from '../shared/fit-observation.js';
import type { EgressEvent } from '../shared/network/events.js';
import { type Observation, type Status, streamNames } from '../shared/observation.js';
import { isDoubt, type Outcome } from '../shared/outcome.js';
import { reportOf } from '../shared/recovery.js';
import { isMasked } from '../shared/secrets/flags.js';
import { countOf, oneLine } from '../shared/text.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { failureOf } from './checks/failure.js';
import { blocksIn, warningsIn } from './egress-summary.js';
import { SHORTEST_MASK } from './mask-flags.js';
import { resultWithoutUnsaved } from './unsaved-output.js';

/** Builds the Observation of an operation that has an outcome, whether final or provisional. */
export async function observationOf(
  ledger: Ledger,
  operation: Operation,
  request: ExecutionRequest,
): Promise<Observation> {
  const { key } = operation;
  if (!operation.outcome) throw new Error(`Operation ${key} has no outcome yet`);
  const outcome = await withRevocation(ledger, operation, operation.outcome);
  const artifacts = await ledger.artifacts.ofOperation(key);
  const egress = await ledger.egressEvents.ofOperation(key);
  return fitObservation(buildObservation(operation, outcome, request, artifacts, egress));
}

/**
 * If the operation was cancelled and its ticket is revoked, says so in the error. If the action had not
 * started, the error becomes `ticket_revoked`, which makes the status `rejected` and frees the operationId.
 */
async function withRevocation(
  { revocations }: Ledger,
  { tenant, ticket, startedAt }: Operation,
  outcome: Outcome,
): Promise<Outcome> {
  if (outcome.error?.code !== 'cancelled' || !(await revocations.has(tenant, ticket.jti))) return outcome;
  const error: Failure =
    startedAt || outcome.effect !== 'none'
      ? { code: 'cancelled', message: `Its ticket was revoked. ${outcome.error.message}` }
      : { code: 'ticket_revoked', message: `Ticket ${ticket.jti} was revoked. Request a new one.` };
  return { ...outcome, error };
}

function buildObservation(
  operation: Operation,
  outcome: Outcome,
  request: ExecutionRequest,
  artifacts: Artifact[],
  egress: EgressEvent[],
): Observation {
  const { operationId, runId, preconditions, evidence = [], saving, recovery } = operation;
  const error = errorOf(operation, outcome, request);
  const status = statusOf(outcome, error, evidence.length);
  const allChecksRan = evidence.length === request.expectedEvidence.length;
  const skipped = saving?.skipped ?? [];
  const blocked = blocksIn(egress);
  const quarantined = artifacts.filter(({ scan }) => scan === 'quarantined');
  const warnings = [
    ...maskingWarnings(operation, outcome, artifacts),
    ...systemWarnings(operation),
    ...warningsIn(egress),
    ...quarantined.map(describeQuarantine),
  ];
  const blockedHosts = [...new Set(blocked.map(({ host }) => host))];
  const remarks = [
    outcome.error &&
      !outcome.ranToEnd &&
      !outcome.result &&
      !isDoubt(outcome) &&
      oneLine(outcome.error.message, 200),
    evidence.length > 0 &&
      `${evidence.filter((check) => check.passed).length} of ${countOf(evidence.length, 'check')} passed`,
    skipped.length > 0 && `${countOf(skipped.length, 'artifact')} not saved`,
    blocked.length > 0 && `blocked: ${oneLine(blockedHosts.join(', '), 120)}`,
  ];
  return {
    operationId,
    runId,
    status,
    effect: outcome.effect,
    effectBasis: basisOf(outcome, allChecksRan ? evidence : [], recovery?.resolution),
    summary: [outcome.summary, ...remarks].filter(Boolean).join('; '),
    error,
    route: operation.routing && currentOf(operation.routing).name,
    result: resultWithoutUnsaved(operation, outcome, artifacts),
    preconditions,
    evidence,
    artifacts: artifacts
      .filter(({ origin }) => origin === 'file' || origin === 'report')
      .map(({ path, uri, sha256, bytes, mime, scan }) => ({ path, uri, sha256, bytes, mime, scan })),
    skippedArtifacts: skipped.length > 0 ? skipped : undefined,
    blocked,
    warnings: warnings.length > 0 ? warnings : undefined,
    recovery: recovery && (status === 'unknown' || recovery.resolution) ? reportOf(recovery) : undefined,
  };
}

/** Only the operation that created the sandbox warns, and not each later action in its environment. */
function systemWarnings({ manifest, sandboxId }: Operation): string[] {
  if (!manifest?.unrestoredSystem || sandboxId) return [];
  return [
    `The snapshot's files were restored without what root changed in the system, such as installed packages. That needs a microVM with the image ${manifest.unrestoredSystem}. Install the packages again, or restore the snapshot there.`,
  ];
}

/** Repeats the `masked` flags as warnings, for a caller that reads only the output and the status. */
function maskingWarnings(
  { preconditions = [], evidence = [] }: Operation,
  { result = {} }: Outcome,
  artifacts: Artifact[],
): string[] {
  const streams = streamNames.filter((name) => isMasked(result[name]));
  const places = [
    ...(streams.length === 0 && isMasked(result) ? ['the result'] : streams),
    ...[...preconditions, ...evidence]
      .filter(({ masked }) => masked)
      .map(({ name }) => `the check "${name}"`),
    ...artifacts
      .filter(({ path }) => path.includes(SHORTEST_MASK))
      .map(({ path }) => `the file name ${path}`),
  ];
  return places.map((place) => `A secret in ${place} was masked: it was replaced with *.`);
}

function errorOf(
  { evidence = [], saving }: Operation,
  outcome: Outcome,
  request: ExecutionRequest,
): Failure | undefined {
  const unread: Failure = {
    code: 'cancelled',
    message: 'It ran, but was cancelled before all of its evidence was read. Check its artifacts.',
  };
  return (
    outcome.error ??
    failureOf(evidence, 'evidence_failed') ??
    saving?.error ??
    (evidence.length < request.expectedEvidence.length ? unread : undefined)
  );
}

function statusOf(outcome: Outcome, error: Failure | undefined, checksPassed: number): Status {
  if (isDoubt(outcome)) return 'unknown';
  if (!error) return checksPassed > 0 ? 'verified' : 'completed';
  if (error.code === 'cancelled') return 'cancelled';
  // These errors refuse an operation after admission but before its start, so its operationId can be used again.
  return error.code.startsWith('ticket_') || error.code === 'write_in_doubt' ? 'rejected' : 'failed';
}
