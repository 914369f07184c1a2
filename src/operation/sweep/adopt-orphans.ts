import type { HostState } from '../../shared/placement.js';
import {
  type OperationReference,
  reconciliationId,
  type SweepOptions,
  sagaId,
} from '../../shared/temporal-names.js';
import { now } from '../../stores/ledger/database/tables.js';
import { isInReconciliation, type Operation } from '../../stores/ledger/operations/operation.js';
import { isIn, RELEASED } from '../../stores/ledger/operations/states.js';
import type { Dependencies } from '../dependencies.js';
import { type SweepResult, SweepTasks } from './tasks.js';

const WAIT_FOR_RESTARTED_MS = 30_000;

/**
 * What the sweep needs from Temporal. These calls throw if Temporal does not answer, so an outage never looks like a
 * missing workflow.
 */
export interface Workflows {
  isOpen(workflowId: string): Promise<boolean>;
  hasTimer(sandboxId: string): Promise<boolean>;
  /** Starts the operation's reconciliation workflow, or wakes that workflow if it is running. */
  reconcile(operation: OperationReference): Promise<void>;
}

/**
 * Starts `reconciliation` for each unfinished operation whose workflow is gone. Also restarts an environment's timer
 * workflow, which enforces its idle and lifetime limits, if that is gone.
 */
export async function adoptOrphans(
  { ledger: { operations, environments, hosts }, wakeTimer }: Dependencies,
  workflows: Workflows,
  { isThorough: rechecksAll }: SweepOptions,
  signal: AbortSignal,
): Promise<SweepResult<'restarted' | 'unknown' | 'hostsAway'> & { hosts: string[] }> {
  const began = now();
  const tasks = new SweepTasks(signal);
  const woken: string[] = [];
  let restarted = 0;
  for (const { key, workflowId, status } of await operations.unreleased()) {
    await tasks.run(`Sweeping operation ${key}`, async () => {
      const operation = await operations.get(key);
      // Skip a queued operation: it has no step to run until it gets a host.
      if (operation.slot === 'waiting' && !rechecksAll) return;
      const hasWorkflow = operation.saga
        ? await workflows.isOpen(sagaId(operation))
        : (!isInReconciliation(operation) && (await workflows.isOpen(workflowId))) ||
          (await workflows.isOpen(reconciliationId(operation)));
      // Read the operation again: it may have ended normally while Temporal was being asked.
      const isOrphan = !hasWorkflow && !isIn(await operations.get(key), RELEASED);
      if (!isOrphan && !(rechecksAll && status === 'unknown')) return;
      await workflows.reconcile(operation);
      if (isOrphan) restarted++;
      woken.push(key);
    });
  }
  for (const { key, host, sandboxId } of await environments.needingTimers()) {
    await tasks.run(`Restoring the timer of sandbox ${sandboxId}`, async () => {
      if (!(await workflows.hasTimer(sandboxId))) await wakeTimer({ key, host, sandboxId });
    });
  }
  const isEndedOrRechecked = (operation: Operation): boolean => {
    const lookedAt = operation.recovery?.lookedAt;
    // A saga looks nothing up itself. The step that it waits for is among the operations that were woken.
    const wasRechecked = operation.saga !== undefined || (lookedAt !== undefined && lookedAt >= began);
    const isStillUnknown = operation.status === 'unknown' && wasRechecked;
    return isIn(operation, RELEASED) || isStillUnknown;
  };
  const deadline = Date.now() + WAIT_FOR_RESTARTED_MS;
  if (rechecksAll)
    for (const key of woken)
      await operations.watch(key, isEndedOrRechecked, { timeoutMs: deadline - Date.now(), signal });
  const unknown = (await operations.unreleased()).filter(({ status }) => status === 'unknown').length;
  const all = await hosts.all();
  const idsOf = (...states: HostState[]): string[] =>
    all.filter(({ state }) => states.includes(state)).map(({ id }) => id);
  return {
    restarted,
    unknown,
    hosts: idsOf('up'),
    hostsAway: idsOf('away', 'lost'),
    failures: tasks.failures,
  };
}
