import { WritError } from '../shared/errors.js';
import { fingerprintOf } from '../shared/fingerprint.js';
import { isObject, type JsonObject } from '../shared/json.js';
import { needsOf, type RequestNeeds } from '../shared/needs.js';
import { type Observation, rejection } from '../shared/observation.js';
import { type ExecutionRequest, parseRequest } from '../shared/request.js';
import type { Operation } from '../stores/ledger/operation.js';
import type { Submission, Verdict } from '../stores/ledger/submissions.js';
import { observe } from '../stores/ledger/views.js';
import type { Dependencies } from './dependencies.js';
import { loadOperation, type Remaining, remainingOf } from './step.js';
import { isAsWide, isExpired } from './tickets.js';

export interface OperationReference {
  key: string;
  host: string;
}

export type Admission =
  | { role: 'answered'; observation: Observation }
  /** This workflow runs the operation, or waits for the one that does. */
  | { role: 'driver' | 'follower'; operation: OperationReference; remaining: Remaining };

/** Every request, by whichever door it came, is judged here. */
export async function admit(deps: Dependencies, input: unknown, workflowId: string): Promise<Admission> {
  const { submissions } = deps.ledger;
  const submissionId =
    isObject(input) && typeof input.submissionId === 'string' ? input.submissionId : undefined;
  const submission = submissionId ? await submissions.find(submissionId) : undefined;
  const verdict = submission?.verdict ?? (await judge(deps, submission ?? { request: input }, workflowId));
  if (submissionId && submission) await submissions.judge(submissionId, verdict);
  if ('rejection' in verdict) return { role: 'answered', observation: verdict.rejection };

  const { operation, request } = await loadOperation(deps, verdict.operationKey);
  const isDriver = operation.workflowId === workflowId;
  // The gateway waits on the ledger, so its repeats need no workflow to wait for them.
  if (operation.finishedAt || (submission && !isDriver))
    return { role: 'answered', observation: observe(operation) };
  return {
    role: isDriver ? 'driver' : 'follower',
    operation: { key: operation.key, host: operation.host },
    remaining: remainingOf(operation, request),
  };
}

async function judge(
  deps: Dependencies,
  submission: Partial<Submission>,
  workflowId: string,
): Promise<Verdict> {
  try {
    return { operationKey: (await findOrCreate(deps, submission, workflowId)).key };
  } catch (error) {
    if (error instanceof WritError) return { rejection: rejection(submission.request, error.failure) };
    throw error;
  }
}

/** Gives the operation that the request's id stands for, creating it if it is the first. */
async function findOrCreate(
  deps: Dependencies,
  submission: Partial<Submission>,
  workflowId: string,
): Promise<Operation> {
  const { ledger, tickets, host, egress } = deps;
  const request = parseRequest(submission.request);
  const { authorizationTicket, ...sent } = submission.request as JsonObject;
  const { operationId, runId = operationId, actionType, identity } = request;
  const fingerprint = fingerprintOf(sent);

  const ticket = await tickets.authenticate(authorizationTicket);
  const { tenant } = ticket;
  const tenants = [identity.tenant, submission.tenant];
  tickets.assertFits(ticket, { fingerprint, tenants, subject: identity.subject });

  let operation = await ledger.operations.find(tenant, operationId);
  if (operation && operation.status !== 'rejected') {
    await tickets.assertNotRevoked(ticket);
  } else {
    // Only now: a repeat gets its outcome whatever has become of its targets since.
    const needs = needsOf(request, egress.settings.targets);
    tickets.assertCovers(ticket, needs.grant);
    await tickets.assertLive(ticket);
    const actor = { ...identity, tenant, subject: ticket.sub };
    const provider = await chooseProvider(deps, tenant, request, needs);
    for (const reach of needs.reaches) await egress.assertUsable(reach, actor);
    operation = await ledger.operations.admit(
      {
        tenant,
        operationId,
        runId,
        actionType,
        fingerprint,
        ticket,
        workflowId,
        provider,
        identity: actor,
        host: host.settings.id,
      },
      sent,
      needs.grant.targets,
    );
  }

  if (operation.fingerprint !== fingerprint) {
    throw new WritError(
      'operation_conflict',
      `operationId ${operationId} already stands for a different request, which is untouched. Use a new operationId.`,
    );
  }
  const isFresh =
    ticket.jti !== operation.ticket.jti && ticket.iat >= operation.ticket.iat && !isExpired(ticket);
  if (isFresh && isAsWide(ticket, operation.ticket))
    await ledger.transitions.renewTicket(operation.key, ticket);
  return operation;
}

/** Refuses whatever could only fail, or be done more weakly than asked, later on. */
async function chooseProvider(
  { artifacts, host }: Dependencies,
  tenant: string,
  request: ExecutionRequest,
  { unsupported, inputs }: RequestNeeds,
): Promise<string> {
  if (unsupported.length > 0) {
    throw new WritError(
      'feature_unavailable',
      `This Writ cannot honour ${[...new Set(unsupported)].join(', ')}. Leave it out of the request.`,
    );
  }
  for (const uri of inputs) await artifacts.describe(tenant, uri);
  host.assertRoom();
  return host.choose(request.environment);
}
