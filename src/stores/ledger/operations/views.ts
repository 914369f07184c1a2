import { basisOf } from '../../../shared/effect-basis.js';
import { fitObservation } from '../../../shared/fit-observation.js';
import type { Observation } from '../../../shared/observation.js';
import { doubtOfWrite } from '../../../shared/outcome.js';
import type { FoundOperation } from '../../../shared/record.js';
import type { Operation } from './operation.js';
import { FINISHED, isIn, UNDER_WAY } from './states.js';
import { basisOfStored } from './stored-basis.js';

/**
 * The final or provisional Observation, with later events added: an undo, lost writes, a background process.
 */
export function observe(operation: Operation): Observation {
  const { backgroundProcess, undoneBy, lostWrites } = operation;
  const observation = observeAction(operation);
  if (!backgroundProcess && !undoneBy && !lostWrites) return observation;
  const lostAfterFinish = isIn(operation, FINISHED) && lostWrites?.[0];
  return fitObservation({
    ...observation,
    ...(lostAfterFinish && {
      status: 'unknown',
      effect: 'unknown',
      effectBasis: 'reported',
      ...doubtOfWrite(observation.summary, lostAfterFinish),
    }),
    undoneBy,
    writesInDoubt: lostWrites,
    background: backgroundProcess?.report,
  });
}

/**
 * The Observation to return to a caller who sent `operationId`. Adds `duplicate: true` if that id is only an
 * alias of the operation.
 */
export function asAnswerTo(operationId: string, observation: Observation): Observation {
  return observation.operationId === operationId ? observation : { ...observation, duplicate: true };
}

function observeAction(operation: Operation): Observation {
  const { observation: stored } = operation;
  if (stored) return { ...stored, effectBasis: stored.effectBasis ?? basisOfStored(stored) };
  const { operationId, runId, status, phase, progress, outcome, startedAt } = operation;
  const effect = outcome?.effect ?? (isIn(operation, UNDER_WAY) ? 'unknown' : 'none');
  const provisional: Observation = {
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
  if (status !== 'unknown') return provisional;
  const message = `Host ${operation.host} stopped answering after the action began. Bring it back, and the true result follows; if it is gone for good, use \`writ host forget\`.`;
  return {
    ...provisional,
    error: { code: 'host_unreachable', message },
    recovery: { sentAt: startedAt, whyNotResent: 'It may still be running on its host.' },
  };
}

export function listingOf(operation: Operation): FoundOperation {
  const { operationId, runId, actionType, createdAt, identity, ticket, undoneBy } = operation;
  const { status, summary } = observe(operation);
  const { subject, onBehalfOf } = identity;
  // The ticket names the capability, which saves reading the request. An external issuer's ticket may name several.
  const called = ticket.scopes.flatMap((scope) => /^capability:(.+)/.exec(scope)?.[1] ?? []);
  const capability = called.length === 1 ? called[0] : undefined;
  return {
    operationId,
    runId,
    actionType,
    status,
    summary,
    createdAt,
    subject,
    onBehalfOf,
    capability,
    targets: ticket.targets,
    undoneBy,
  };
}

/** Records and receipts show an empty host for an operation that has none. */
export const shownHostOf = ({ host }: Pick<Operation, 'host'>): string => host ?? '';
