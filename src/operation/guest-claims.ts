import { needsOfAction } from '../channels/actions.js';
import { hasRoot } from '../sandboxes/root.js';
import type { Outcome } from '../shared/outcome.js';
import { type Step, sandboxOf } from './step.js';

// Where a workload can become root, it can also speak for the sandbox's agent. These checks keep the agent's word from
// standing in for what the host knows.

/** Whether the action's outcome comes from an agent that the workload may control. */
async function isReportedByGuest(step: Step): Promise<boolean> {
  const { request, operation } = step;
  // The host itself creates, saves and stops an environment.
  if (request.actionType === 'environment' || needsOfAction(request).sandbox !== 'write') return false;
  return operation.provider !== undefined && hasRoot(await sandboxOf(step));
}

async function hasProxiedWrite({ ledger, operation }: Step): Promise<boolean> {
  const events = await ledger.egressEvents.ofOperation(operation.key);
  return events.some(({ writes, by, blocked }) => writes && by === 'action' && !blocked);
}

/**
 * Whether the proxy has seen a write from a process that its agent reports as never started.
 * Such a process must not be started again.
 */
export async function isStartDenied(step: Step): Promise<boolean> {
  return (await isReportedByGuest(step)) && hasProxiedWrite(step);
}

/** Makes a stop certain, and marks "no effect" as only reported. */
export async function checkGuestClaims(step: Step, outcome: Outcome): Promise<Outcome> {
  if (!(await isReportedByGuest(step))) return outcome;
  const { request, operation, ledger } = step;
  if (!(await ledger.operations.get(operation.key)).startedAt) return outcome;
  const code = outcome.error?.code;
  // A persistent environment keeps its VM, since other actions' processes run there.
  if ((code === 'cancelled' || code === 'timeout') && !request.binding) {
    const { provider, id } = await sandboxOf(step);
    await provider.powerOff(id);
  }
  if (outcome.effect !== 'none' || outcome.basis) return outcome;
  return (await hasProxiedWrite(step))
    ? {
        ...outcome,
        effect: 'partial',
        summary: 'It wrote to a target, though its sandbox denies that it ran',
      }
    : { ...outcome, basis: 'reported' };
}
