import { opensEnvironment } from '../../request/persistent-environment.js';
import type { ExecutionRequest } from '../../request/request.js';
import type { Envelope } from '../../shared/dsse.js';
import { hasFingerprint } from '../../shared/fingerprint.js';
import type { Observation } from '../../shared/observation.js';
import { RECEIPT_TYPE, receiptOf } from '../../shared/receipt.js';
import { now } from '../../stores/ledger/database/tables.js';
import type { Ledger } from '../../stores/ledger/ledger.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { FINISHED, isIn } from '../../stores/ledger/operations/states.js';
import { observe, shownHostOf } from '../../stores/ledger/operations/views.js';
import type { ControlDependencies } from '../dependencies.js';
import { observationOf } from '../observation.js';
import { isDone, remainingOf } from '../remaining.js';
import { recordTrial } from '../routing.js';
import { wakeParent } from '../saga/wake-parent.js';
import { loadRequest } from '../step.js';

/** Writes the final Observation and the receipt, once. Returns undefined if another step has work to do first. */
export async function settle(deps: ControlDependencies, key: string): Promise<Observation | undefined> {
  const { ledger, fault } = deps;
  const operation = await ledger.operations.get(key);
  if (isIn(operation, FINISHED)) return conclude(deps, operation);
  const request = await loadRequest({ ledger }, key);
  if (!isDone(remainingOf(operation, request))) return undefined;
  const observation = await observationOf(ledger, operation, request);
  await freeNamesAndVolumes(ledger, operation, request);
  await recordTrial(ledger, operation, observation.status);
  await fault('settle.before-finish', operation.operationId);
  const finishedAt = now();
  await ledger.transitions.finish(
    operation,
    observation,
    await signReceipt(deps, operation, observation, finishedAt),
    finishedAt,
    // The workflow has skipped `persist`.
    { hasNothingToSave: operation.state === 'answered' },
  );
  const latest = await ledger.operations.get(key);
  return isIn(latest, FINISHED) ? conclude(deps, latest) : undefined;
}

async function conclude(deps: ControlDependencies, finished: Operation): Promise<Observation> {
  await wakeParent(deps, finished);
  return observe(finished);
}

export async function signReceipt(
  { ledger, signer, installationId }: ControlDependencies,
  operation: Operation,
  observation: Observation,
  finishedAt: string,
): Promise<Envelope> {
  const { key, tenant, operationId, runId, actionType, identity, ticket, manifest } = operation;
  const { approvalId } = ticket;
  const approved = approvalId ? await ledger.approvals.find(tenant, approvalId) : undefined;
  const isForThisRequest =
    approved && hasFingerprint((await ledger.operations.requestOf(key)).request, approved.fingerprint);
  const decision = isForThisRequest && approved.state !== 'denied' ? approved.decision : undefined;
  const facts = {
    installation: installationId,
    operationId,
    runId,
    actionType,
    identity,
    ticket,
    host: shownHostOf(operation),
    manifest,
    approval: approvalId && decision ? { approvalId, by: decision.by, at: decision.at } : undefined,
    preconditions: operation.preconditions ?? [],
    evidence: operation.evidence ?? [],
    createdAt: operation.createdAt,
    startedAt: operation.startedAt,
    finishedAt,
  };
  return signer.sign(RECEIPT_TYPE, receiptOf(facts, observation, await ledger.artifacts.ofOperation(key)));
}

/**
 * Frees the name of an environment that failed to start, and the volumes of a sandbox that is not kept. This
 * runs before callers learn of the end, so that their next request can use both.
 */
async function freeNamesAndVolumes(
  { environments, volumes }: Ledger,
  operation: Operation,
  request: ExecutionRequest,
): Promise<void> {
  const { key, environmentKey, outcome } = operation;
  const hasOpened = opensEnvironment(request) && !outcome?.error;
  if (environmentKey && opensEnvironment(request) && !hasOpened)
    await environments.abandon({ key: environmentKey, sandboxId: key });
  if (!hasOpened && Object.keys(request.environment.volumes).length > 0) await volumes.release(key);
  if (environmentKey) await environments.touch(environmentKey);
}
