import type { Logger } from 'pino';
import type { Config } from '../../config/config.js';
import type { Telemetry } from '../../operation/dependencies.js';
import type { Ledger } from '../../stores/ledger/ledger.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { isIn, RELEASED } from '../../stores/ledger/operations/states.js';

/** The fields that are logged and traced: names and codes only, never a command, input or output. */
function factsOf({
  tenant,
  operationId,
  runId,
  actionType,
  ticket,
  status,
  observation,
}: Operation): Record<string, string | undefined> {
  return {
    tenant,
    operationId,
    runId,
    actionType,
    risk: ticket.risk,
    status,
    effect: observation?.effect,
    code: observation?.error?.code,
  };
}

/** Logs each operation's admission and end, and exports its trace if a collector is configured. */
export async function openTelemetry(
  { operations }: Ledger,
  { traces }: Config['telemetry'],
  log: Logger,
): Promise<Telemetry & { flush(): Promise<void> }> {
  const tracer = traces && (await import('./traces.js')).openTracer(traces, log);
  const withOperation = (key: string, report: (operation: Operation) => unknown): void =>
    void operations
      .get(key)
      .then(report)
      .catch((error) => log.warn({ err: error }, 'An operation could not be logged'));
  return {
    admitted: (operation) => log.info(factsOf(operation), 'Admitted'),
    rejected: (tenant, { operationId, error }) =>
      log.info({ tenant, operationId, status: 'rejected', code: error?.code }, 'Rejected'),
    stepFailed: (key, err) =>
      withOperation(key, (operation) =>
        log.warn({ ...factsOf(operation), phase: operation.phase, err }, 'A step failed, and is tried again'),
      ),
    released: (key) =>
      withOperation(key, async (operation) => {
        if (!isIn(operation, RELEASED)) return;
        const facts = factsOf(operation);
        const traceId = tracer?.record(operation, facts, await operations.timelineOf(key));
        log.info(
          {
            ...facts,
            durationMs: Date.parse(operation.finishedAt) - Date.parse(operation.createdAt),
            traceId,
          },
          'Ended',
        );
      }),
    flush: async () => tracer?.flush(),
  };
}
