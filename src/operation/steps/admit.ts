import { hasCode, WritError } from '../../shared/errors.js';
import { isObject } from '../../shared/json.js';
import { type Observation, rejection } from '../../shared/observation.js';
import { peekClaim } from '../../shared/peek-claim.js';
import type { Labels, OperationReference, WorkflowRun } from '../../shared/temporal-names.js';
import { FINISHED, isIn, RELEASED } from '../../stores/ledger/operations/states.js';
import type { Submission, Verdict } from '../../stores/ledger/operations/submissions.js';
import { asAnswerTo, observe } from '../../stores/ledger/operations/views.js';
import { claimedTenantOf, ticketIn } from '../admission/claimed-tenant.js';
import { findOrCreate } from '../admission/find-or-create.js';
import type { ControlDependencies } from '../dependencies.js';
import { type Description, labelsOf, outlineOf } from '../describe.js';
import { type Remaining, remainingOf } from '../remaining.js';
import { loadRequest } from '../step.js';

export type Admission = { labels?: Labels; description?: Description } & (
  | { role: 'answered'; observation: Observation }
  /** A call of a capability with steps, which the `saga` workflow runs. */
  | { role: 'saga'; key: string; workflowIdPrefix?: string; isDuplicate: boolean }
  /**
   * A `driver` workflow runs the operation's steps. A `follower` was started by a repeat of the request, and
   * only waits for the outcome. `hasNews` means that the repeat brought the fresh ticket which a resend was
   * waiting for. `isDuplicate` means that the repeat has a different operationId from the operation.
   */
  | {
      role: 'driver' | 'follower';
      operation: OperationReference;
      remaining: Remaining;
      hasNews?: boolean;
      isDuplicate?: boolean;
    }
);

/**
 * Checks a request and its ticket, and records the operation. Requests from the gateway and from Temporal both come
 * here.
 */
export async function admit(deps: ControlDependencies, input: unknown, run: WorkflowRun): Promise<Admission> {
  const { workflowId } = run;
  const { submissions } = deps.ledger;
  const submissionId =
    isObject(input) && typeof input.submissionId === 'string' ? input.submissionId : undefined;
  const submission = submissionId ? await submissions.find(submissionId) : undefined;
  const step = await stepNamedBy(deps, input, workflowId);
  if (!submission && !step) await deps.ledger.purges.rememberWorkflow(claimedTenantOf(input), run);
  const verdict =
    step ?? submission?.verdict ?? (await admitOrReject(deps, submission ?? { request: input }, workflowId));
  if (submissionId && submission) await submissions.recordVerdict(submissionId, verdict);
  const labelled = (labels: Labels): Pick<Admission, 'labels'> => (deps.hasLabels() ? { labels } : {});
  if ('rejection' in verdict) {
    const labels = {
      WritTenant: submission?.tenant ?? claimedTenantOf(input),
      WritRun: verdict.rejection.runId || 'none',
      WritStatus: 'rejected',
    };
    return { role: 'answered', observation: verdict.rejection, ...labelled(labels) };
  }

  const operation = await deps.ledger.operations.get(verdict.operationKey);
  const isDriver = operation.workflowId === workflowId;
  const hasNews = operation.recovery?.needsTicket === true && operation.status === 'running';
  // A repeat that came through the gateway (it has a `submission`) is answered at once, even if the operation
  // is unfinished. The gateway itself then waits on the ledger for the outcome.
  const isAnswered = isDriver
    ? isIn(operation, RELEASED)
    : isIn(operation, FINISHED) || (submission && !hasNews);
  // A repeat that is answered here sets no search attributes, so a search in Temporal does not list it.
  const sentOperationId =
    isObject(input) && !submission && !step ? String(input.operationId) : operation.operationId;
  if (isAnswered) return { role: 'answered', observation: asAnswerTo(sentOperationId, observe(operation)) };
  const { key, host, workflowIdPrefix, saga } = operation;
  const isDuplicate = sentOperationId !== operation.operationId;
  const shown = (request: unknown): Pick<Admission, 'labels' | 'description'> => ({
    ...labelled(labelsOf(operation)),
    description: outlineOf(deps, operation, request),
  });
  if (saga) {
    const call = await deps.ledger.operations.actionOf(operation);
    return { ...shown(call), role: 'saga', key, workflowIdPrefix, isDuplicate };
  }
  const request = await loadRequest(deps, key);
  return {
    ...shown(request),
    role: isDriver ? 'driver' : 'follower',
    operation: { key, host, workflowIdPrefix },
    remaining: remainingOf(operation, request),
    hasNews,
    isDuplicate,
  };
}

/** The step or undo that a saga has admitted for this workflow. Any other workflow's input is a request. */
async function stepNamedBy(
  { ledger }: ControlDependencies,
  input: unknown,
  workflowId: string,
): Promise<Verdict | undefined> {
  if (!isObject(input) || typeof input.stepKey !== 'string') return undefined;
  const operation = await ledger.operations
    .get(input.stepKey)
    .catch((error) => (hasCode(error, 'not_found') ? undefined : Promise.reject(error)));
  return operation?.parentKey && operation.workflowId === workflowId
    ? { operationKey: operation.key }
    : undefined;
}

async function admitOrReject(
  deps: ControlDependencies,
  submission: Partial<Submission>,
  workflowId: string,
): Promise<Verdict> {
  try {
    return { operationKey: (await findOrCreate(deps, submission, workflowId)).key };
  } catch (error) {
    // After a store outage the operation may have been admitted after all, so the step is retried and nothing is
    // rejected.
    if (!(error instanceof WritError) || error.code === 'store_unavailable') throw error;
    const rejected = rejection(submission.request, error.failure);
    const details = {
      error: error.code,
      ticketId: peekClaim(ticketIn(submission.request), 'jti')?.slice(0, 200),
    };
    const fact = { event: 'operation.rejected', operationId: rejected.operationId, details } as const;
    const tenant = submission.tenant ?? claimedTenantOf(submission.request);
    await deps.ledger.audit.append(tenant, fact);
    deps.telemetry.rejected(tenant, rejected);
    return { rejection: rejected };
  }
}
