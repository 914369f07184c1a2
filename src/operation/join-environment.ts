import { environmentFor } from '../environments/admission.js';
import { manifestFor } from '../environments/manifest.js';
import { keepsSandbox } from '../request/needs.js';
import { assertOwnPids } from '../request/own-pids.js';
import { type Step, sandboxOf } from './step.js';

/** For an action in a persistent environment: throws unless it may still run there, and records its manifest. */
export async function joinEnvironment(step: Step): Promise<void> {
  const { operation, request, ledger } = step;
  if (!operation.sandboxId || !keepsSandbox(request)) return;
  await assertApprovedCanRunAlone(step);
  // Check the environment again, now that the operation is in the ledger. Either this sees a concurrent stop, or that
  // stop sees this operation and cancels it.
  const manifest = (await environmentFor(step, request))?.manifest;
  if (manifest) await ledger.transitions.markPrepared(operation.key, manifestFor(manifest, request));
}

/** Repeats policy's check that an approved action is set apart, since an outside issuer of tickets knows nothing of providers. */
export async function assertApprovedCanRunAlone(step: Step): Promise<void> {
  if (step.operation.ticket.approvalId) assertOwnPids(step.request, [(await sandboxOf(step)).provider]);
}
