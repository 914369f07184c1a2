import type { Artifact } from '../shared/artifact.js';
import type { Envelope } from '../shared/dsse.js';
import type { Failure } from '../shared/errors.js';
import { fitObservation } from '../shared/fit-observation.js';
import { opensEnvironment } from '../shared/lasting.js';
import { blocksIn, type EgressEvent, warningsIn } from '../shared/network/events.js';
import type { Observation, Status } from '../shared/observation.js';
import { isDoubt, type Outcome } from '../shared/outcome.js';
import { RECEIPT_TYPE, receiptOf } from '../shared/receipt.js';
import { reportOf } from '../shared/recovery.js';
import type { ExecutionRequest } from '../shared/request.js';
import { currentOf } from '../shared/routing.js';
import { countOf, oneLine } from '../shared/text.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operation.js';
import { now } from '../stores/ledger/tables.js';
import { failureOf } from './checks/failure.js';
import type { ControlDependencies } from './dependencies.js';
import { recordTrial } from './routing.js';
import { isDone, loadRequest, remainingOf } from './step.js';

/** Draws the conclusion from what the ledger holds, and writes it once. Undefined if a step has come up since. */
export async function settle(deps: ControlDependencies, key: string): Promise<Observation | undefined> {
  const { ledger, fault } = deps;
  const operation = await ledger.operations.get(key);
  if (operation.finishedAt) return operation.observation;
  const request = await loadRequest({ ledger }, key);
  if (!isDone(remainingOf(operation, request))) return undefined;
  // Says, when persist was skipped, that there was nothing to save.
  await ledger.transitions.markSaved(key, operation.round, { skipped: [] });
  const observation = await observationOf(ledger, operation, request);
  await letGo(ledger, operation, request);
  await recordTrial(ledger, operation, observation.status);
  await fault('settle.before-finish', operation.operationId);
  const finishedAt = now();
  await ledger.transitions.finish(
    operation,
    observation,
    await signReceipt(deps, operation, observation, finishedAt),
    finishedAt,
  );
  const latest = await ledger.operations.get(key);
  return latest.finishedAt ? latest.observation : undefined;
}

async function signReceipt(
  { ledger, notary, installationId }: ControlDependencies,
  operation: Operation,
  observation: Observation,
  finishedAt: string,
): Promise<Envelope> {
  const {
    key,
    tenant,
    operationId,
    runId,
    actionType,
    identity,
    ticket,
    host,
    manifest,
    createdAt,
    armedAt,
  } = operation;
  const { approvalId } = ticket;
  const approved = approvalId ? await ledger.approvals.find(tenant, approvalId) : undefined;
  const decision =
    approved?.fingerprint === ticket.fingerprint && approved.state !== 'denied'
      ? approved.decision
      : undefined;
  const facts = {
    ...{ installation: installationId, operationId, runId, actionType, identity, ticket, host, manifest },
    approval: approvalId && decision ? { approvalId, by: decision.by, at: decision.at } : undefined,
    ...{ preconditions: operation.preconditions ?? [], evidence: operation.evidence ?? [] },
    ...{ createdAt, startedAt: armedAt, finishedAt },
  };
  return notary.sign(RECEIPT_TYPE, receiptOf(facts, observation, await ledger.artifacts.ofOperation(key)));
}

/** Before callers hear of the end, so that their next request finds the names and volumes free. */
async function letGo(
  { environments, volumes }: Ledger,
  operation: Operation,
  request: ExecutionRequest,
): Promise<void> {
  const { key, environmentKey, outcome } = operation;
  const hasOpened = opensEnvironment(request) && !outcome?.error;
  if (environmentKey && opensEnvironment(request) && !hasOpened)
    await environments.abandon({ key: environmentKey, sandboxId: key });
  if (!hasOpened && Object.keys(request.environment.volumes).length > 0) await volumes.letGo(key);
  if (environmentKey) await environments.touch(environmentKey);
}

/** For an operation that has an outcome, final or not. */
export async function observationOf(
  ledger: Ledger,
  operation: Operation,
  request: ExecutionRequest,
): Promise<Observation> {
  const { key } = operation;
  if (!operation.outcome) throw new Error(`Operation ${key} has no outcome yet`);
  const outcome = await withRevocation(ledger, operation, operation.outcome);
  const [artifacts, egress] = [
    await ledger.artifacts.ofOperation(key),
    await ledger.egressEvents.ofOperation(key),
  ];
  return fitObservation(conclude(operation, outcome, request, artifacts, egress));
}

/** A revocation works as a cancel. It says so, and one that came before the start leaves the id free. */
async function withRevocation(
  { revocations }: Ledger,
  { tenant, ticket, armedAt }: Operation,
  outcome: Outcome,
): Promise<Outcome> {
  if (outcome.error?.code !== 'cancelled' || !(await revocations.has(tenant, ticket.jti))) return outcome;
  const error: Failure =
    armedAt || outcome.effect !== 'none'
      ? { code: 'cancelled', message: `Its ticket was revoked. ${outcome.error.message}` }
      : { code: 'ticket_revoked', message: `Ticket ${ticket.jti} was revoked. Request a new one.` };
  return { ...outcome, error };
}

function conclude(
  operation: Operation,
  outcome: Outcome,
  request: ExecutionRequest,
  artifacts: Artifact[],
  egress: EgressEvent[],
): Observation {
  const { operationId, runId, preconditions, evidence = [], saving, recovery } = operation;
  const error = errorOf(operation, outcome, request);
  const status = statusOf(outcome, error, evidence.length);
  const skipped = saving?.skipped ?? [];
  const [blocked, warnings] = [blocksIn(egress), warningsIn(egress)];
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
    summary: [outcome.summary, ...remarks].filter(Boolean).join('; '),
    error,
    route: operation.routing && currentOf(operation.routing).name,
    result: outcome.result,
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
  // The ticket lapsed between admission and start: nothing began, so the id is free again.
  return error.code.startsWith('ticket_') ? 'rejected' : 'failed';
}
