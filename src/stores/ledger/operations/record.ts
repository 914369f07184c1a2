import { reportOfRouting } from '../../../request/routing.js';
import type { CheckResult } from '../../../shared/observation.js';
import type { OperationRecord } from '../../../shared/record.js';
import { reconciliationId } from '../../../shared/temporal-names.js';
import type { ArtifactIndex } from '../artifact-index.js';
import type { Environments } from '../environments/environments.js';
import type { EgressEvents } from './egress-events.js';
import type { Operation } from './operation.js';
import type { Operations } from './operations.js';
import { observe, shownHostOf } from './views.js';

/** The parts of the ledger that an operation's record is read from. */
export interface RecordSources {
  operations: Operations;
  environments: Environments;
  artifacts: ArtifactIndex;
  egressEvents: EgressEvents;
}

function valuesRead(
  readings: Pick<CheckResult, 'name' | 'actual' | 'unavailable'>[],
): OperationRecord['state']['after'] {
  return readings
    .filter(({ unavailable }) => !unavailable)
    .map(({ name, actual }) => ({ name, values: actual }));
}

/** Gathers everything that the ledger knows of an operation, in the form that the API returns. */
export async function recordOf(ledger: RecordSources, operation: Operation): Promise<OperationRecord> {
  const { key, provider, workflowId, environmentKey } = operation;
  const { preconditions = [], evidence = [], baseline } = operation;
  const observation = observe(operation);
  const compensations = await ledger.operations.compensationsOf(key);
  return {
    operationId: operation.operationId,
    runId: operation.runId,
    status: observation.status,
    identity: operation.identity,
    fingerprint: operation.fingerprint,
    ...(await ledger.operations.requestOf(key)),
    routing: operation.routing && reportOfRouting(operation.routing),
    ticket: operation.ticket,
    placement: {
      host: shownHostOf(operation),
      workflowId,
      ...(provider && { provider, sandboxId: operation.sandboxId ?? key }),
      environmentId: environmentKey && (await ledger.environments.lookUp(environmentKey))?.environmentId,
      reconciliationId: operation.recovery && reconciliationId(operation),
    },
    timeline: await ledger.operations.timelineOf(key),
    createdAt: operation.createdAt,
    placedAt: operation.placedAt,
    startedAt: operation.startedAt,
    cancelRequestedAt: operation.cancelRequestedAt,
    savedAt: operation.savedAt,
    finishedAt: operation.finishedAt,
    releasedAt: operation.releasedAt,
    expiredAt: operation.expiredAt,
    usage: operation.outcome?.usage,
    manifest: operation.manifest,
    preconditions,
    evidence,
    state: {
      before: valuesRead([...preconditions, ...(baseline ? [{ name: 'recovery.lookup', ...baseline }] : [])]),
      after: valuesRead(evidence),
    },
    recovery: operation.recovery,
    compensations: compensations.map(({ operationId, status }) => ({ operationId, status })),
    artifacts: await ledger.artifacts.ofOperation(key),
    skippedArtifacts: operation.saving?.skipped ?? [],
    egress: await ledger.egressEvents.ofOperation(key),
    observation,
  };
}
