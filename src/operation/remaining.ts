import { keepsSandbox } from '../request/needs.js';
import type { ExecutionRequest } from '../request/request.js';
import type { Phase } from '../shared/observation.js';
import { hasOutput } from '../shared/outcome.js';
import { isDueToReroute, type Operation } from '../stores/ledger/operations/operation.js';
import { FINISHED, IN_DOUBT, isIn, UNANSWERED, UNSAVED } from '../stores/ledger/operations/states.js';

/**
 * For each step of an operation, whether it has work left. Each step on the host returns this to the
 * workflow, which skips the steps that are false.
 */
export type Remaining = Record<
  Extract<Phase, 'prepare' | 'execute' | 'reconcile' | 'persist' | 'verify'>,
  boolean
> & {
  /**
   * How long the workflow waits before the next `reconcile` step. Null means until a Temporal signal wakes
   * the workflow, and undefined means no wait.
   */
  pauseMs?: number | null;
};

export const isDone = (remaining: Remaining): boolean => !Object.values(remaining).includes(true);

export const NOTHING_LEFT: Remaining = {
  prepare: false,
  execute: false,
  reconcile: false,
  persist: false,
  verify: false,
};

/** Works out from the operation's ledger state which steps still have work to do. */
export function remainingOf(operation: Operation, request: ExecutionRequest): Remaining {
  const { outcome, evidence, recovery } = operation;
  if (isIn(operation, FINISHED)) return NOTHING_LEFT;
  if (isDueToReroute(operation)) return { ...NOTHING_LEFT, execute: true };
  const isUnanswered = isIn(operation, UNANSWERED);
  const isInDoubt = isIn(operation, IN_DOUBT);
  const ran = outcome !== undefined && (outcome.ranToEnd || outcome.effect !== 'none');
  const { network, volumes } = request.environment;
  const mayHaveMadeFiles =
    request.artifacts.length > 0 ||
    (operation.manifest?.baseline !== undefined && !request.binding) ||
    Object.keys(volumes).length > 0 ||
    (network.mode !== 'none' && keepsSandbox(request));
  const hasSomethingToSave = outcome !== undefined && (hasOutput(outcome) || (ran && mayHaveMadeFiles));
  const wasRefused = outcome?.error !== undefined && outcome.effect === 'none';
  const pauseMs = recovery?.nextLookupAt ? Math.max(1, Date.parse(recovery.nextLookupAt) - Date.now()) : null;
  return {
    // An operation with a `sandboxId` runs in the sandbox that its persistent environment already has.
    prepare: keepsSandbox(request) && !operation.sandboxId && !operation.manifest && isUnanswered,
    execute: isUnanswered,
    reconcile: isInDoubt || hasJobToStop(operation, request),
    persist: hasSomethingToSave && isIn(operation, UNSAVED),
    verify: outcome?.ranToEnd === true && !wasRefused && request.expectedEvidence.length > 0 && !evidence,
    pauseMs: isInDoubt && recovery?.lookedAt ? pauseMs : undefined,
  };
}

/**
 * Whether `recovery.cancel` still has to stop a remote job. If all the evidence has passed, the job is already over.
 */
function hasJobToStop(
  { cancelRequestedAt, outcome, evidence, recovery }: Operation,
  request: ExecutionRequest,
): boolean {
  if (!cancelRequestedAt || !request.recovery.cancel || !outcome || outcome.effect === 'none') return false;
  const passed = evidence?.filter((check) => check.passed).length;
  const isOver = Boolean(passed) && passed === request.expectedEvidence.length;
  return !isOver && !['cancel', 'person'].includes(recovery?.resolution?.by ?? '');
}
