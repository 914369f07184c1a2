import { START } from '../../channels/common/output-ranges.js';
import type { BackgroundServices } from '../../channels/services.js';
import { processKeyOf } from '../../environments/dependencies.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { secretsToMask } from '../known-secrets.js';
import type { Step } from '../step.js';

/** What the `process` channel needs in order to read the output of a background process. */
export function backgroundServices(step: Step): BackgroundServices {
  const { operation, request, ledger, artifacts, mutex } = step;
  const { key, tenant } = operation;
  const startingOperation = (): Promise<Operation> => ledger.operations.get(processKeyOf(request));
  return {
    async lookUp() {
      const { operationId, backgroundProcess, lastRead } = await startingOperation();
      if (!backgroundProcess) throw new Error(`Operation ${operationId} has no background process`);
      // If this operation made the last read, its step is being retried: start where that read started, so
      // that no output is skipped.
      const unreadFrom = lastRead?.by === key ? lastRead.from : (lastRead?.to ?? START);
      return { process: backgroundProcess, unreadFrom };
    },
    secretsToMask: async () => secretsToMask(step, await startingOperation(), request),
    takeTurn: (work) => mutex.take(`reading ${processKeyOf(request)}`, work),
    async recordRead(from, to) {
      await ledger.transitions.recordRead(processKeyOf(request), { by: key, from, to });
    },
    openSavedOutput: async (uri, start) =>
      artifacts.open(tenant, await artifacts.describe(tenant, uri), start),
  };
}
