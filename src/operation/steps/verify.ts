import { awaitBackgroundEnd } from '../background-processes.js';
import { runChecks } from '../checks/run-checks.js';
import { remainingOf } from '../remaining.js';
import type { Step } from '../step.js';

/** Runs the request's evidence checks. The action's own result is not evidence, and only fills placeholders. */
export async function verify(step: Step): Promise<void> {
  const { operation, request, ledger } = step;
  if (!remainingOf(operation, request).verify) return;
  await ledger.transitions.enter(operation.key, 'verify');
  const evidence = await runChecks(step, request.expectedEvidence, { result: operation.outcome?.result });
  // Wait for the background process to end, because the status `cancelled` promises that every process is
  // gone.
  if (step.cancelled.aborted) await awaitBackgroundEnd(step);
  await step.fault('verify.after-read');
  await ledger.transitions.recordEvidence(operation.key, evidence);
}
