import type { CapabilityCall, ExecutionRequest } from '../request/request.js';
import { hasCode } from '../shared/errors.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import type { JsonObject } from '../shared/json.js';
import { type Observation, rejection } from '../shared/observation.js';
import { submissionWorkflowId } from '../shared/temporal-names.js';
import { summaryOf } from '../shared/workflow-summary.js';
import type { WaitOptions } from '../stores/ledger/database/changes.js';
import type { Verdict } from '../stores/ledger/operations/submissions.js';
import { asAnswerTo } from '../stores/ledger/operations/views.js';
import type { ApiContext, Services } from './context.js';
import { engineUnavailable } from './engine.js';
import { awaitOutcome, withLink } from './operation-lookup.js';
import { httpStatusOf } from './problems.js';

const ADMISSION_TIMEOUT_MS = 30_000;
const TRACEPARENT = /^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/;

/**
 * Starts a workflow, and waits until its `admit` step has accepted or rejected the request. Every submission
 * gets its own workflow, even for a known operationId, so that its ticket is always checked. Otherwise a
 * request with a bad ticket could get the result of an earlier request with a valid one.
 */
async function awaitAdmission(
  { ledger, engine }: Services,
  tenant: string,
  { operationId }: { operationId: string },
  sent: object,
  traceparent?: string,
): Promise<Verdict> {
  await ledger.purges.assertOpen(tenant);
  const submissionId = await ledger.submissions.add(tenant, sent, traceparent?.match(TRACEPARENT)?.[0]);
  await engine.start(
    submissionWorkflowId(tenant, operationId, fingerprintOf(sent), submissionId),
    { submissionId },
    summaryOf(operationId, sent),
  );
  const verdict = await ledger.submissions.awaitVerdict(submissionId, { timeoutMs: ADMISSION_TIMEOUT_MS });
  if (!verdict) throw engineUnavailable();
  return verdict;
}

/** Submits a request that has its ticket, and returns the Observation as it stands when the wait ends. */
export async function submit(
  context: ApiContext,
  { sent, request }: { sent: JsonObject; request: ExecutionRequest | CapabilityCall },
  wait: WaitOptions,
  traceparent?: string,
): Promise<Observation> {
  const {
    services,
    caller: { tenant },
  } = context.var;
  const verdict = await services.throttle
    .run(tenant, request, () => awaitAdmission(services, tenant, request, sent, traceparent))
    .catch((error): Verdict => {
      if (!hasCode(error, 'quota_exceeded', 'tenant_busy')) throw error;
      return { rejection: rejection(sent, error.failure) };
    });
  if ('rejection' in verdict) return verdict.rejection;
  const observation = await awaitOutcome(services.ledger.operations, verdict.operationKey, wait);
  return asAnswerTo(request.operationId, observation);
}

/** The HTTP status is `whileRunning` for a running operation, and that of the error for a rejected one. */
export function respondWith(
  context: ApiContext,
  observation: Observation,
  whileRunning: 200 | 202 = 202,
): Response {
  const { status, error } = observation;
  if (status === 'rejected' && error) return context.json(observation, httpStatusOf(error.code));
  return context.json(withLink(context, observation), status === 'running' ? whileRunning : 200);
}
