import { parseRouteWithinTime } from '../request/parse-within-time.js';
import type { PlaceholderValues } from '../request/placeholders.js';
import type { ExecutionRequest } from '../request/request.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { SandboxSpec } from '../sandboxes/sandbox-spec.js';
import { logFailure } from '../shared/background-failure.js';
import type { CancelSignal } from '../shared/cancel-signal.js';
import type { FaultPoint } from '../shared/faults.js';
import type { JsonObject } from '../shared/json.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { Moved } from '../stores/ledger/operations/row-updater.js';
import { isIn, RELEASED } from '../stores/ledger/operations/states.js';
import type { Dependencies } from './dependencies.js';
import { secretsToMask } from './known-secrets.js';
import { NOTHING_LEFT, type Remaining, remainingOf } from './remaining.js';

const PROGRESS_EVERY_MS = 500;

/** Everything that one run of a step on the host works with. */
export interface Step extends Omit<Dependencies, 'fault'> {
  /** The operation as it was when the step began. */
  operation: Operation;
  request: ExecutionRequest;
  /** The secrets to mask in the operation's output. */
  known: KnownSecrets;
  /** Aborts when the operation is cancelled. */
  cancelled: AbortSignal;
  /** Once the operation is cancelled, the signal that its command gets before the kill, if any. */
  cancelSignal(): CancelSignal | undefined;
  /** Aborts when this worker shuts down. The next worker takes over the step. */
  interrupted: AbortSignal;
  progress(message: string): void;
  fault(point: FaultPoint): Promise<void>;
}

/** The dependencies that steps share with the host's background tasks. */
export type HostContext = Omit<Dependencies, 'fault'>;

export async function loadRequest(
  { ledger }: Pick<Dependencies, 'ledger'>,
  key: string,
): Promise<ExecutionRequest> {
  return parseRouteWithinTime(await ledger.operations.routeOf(key));
}

export async function sandboxOf({ host, operation }: Pick<Step, 'host' | 'operation'>): Promise<Sandbox> {
  if (!operation.provider) throw new Error(`Operation ${operation.key} has no sandbox`);
  return { provider: await host.provider(operation.provider), id: operation.sandboxId ?? operation.key };
}

export function placeholderValuesOf({ operation, request }: Step, result?: JsonObject): PlaceholderValues {
  const { input, step } = request.capability ?? {};
  return { operationId: step?.callId ?? operation.operationId, input, result, known: step?.known };
}

export function sandboxSpecOf(request: ExecutionRequest): SandboxSpec {
  return { budget: request.resourceBudget, imageRef: request.environment.imageRef };
}

/** Runs one step of an operation on this host, and returns which steps have work left. */
export async function runStep(
  deps: Dependencies,
  key: string,
  shuttingDown: AbortSignal,
  work: (step: Step) => Promise<void>,
): Promise<Remaining> {
  const { operations } = deps.ledger;
  const operation = await operations.get(key);
  // Return before loading the request: a workflow that was reset repeats its steps, perhaps after retention
  // has removed the request.
  if (isIn(operation, RELEASED)) return NOTHING_LEFT;
  if (operation.host !== deps.host.settings.id) throw new Moved(key);
  const request = await loadRequest(deps, key);
  await withStep(
    { ...deps, ledger: deps.ledger.fencedTo(operation) },
    operation,
    request,
    shuttingDown,
    work,
  );
  return remainingOf(await operations.get(key), operation.routing ? await loadRequest(deps, key) : request);
}

/** Builds a `Step`, with its cancel and shutdown signals, and passes it to `work`. */
export async function withStep(
  deps: Dependencies,
  operation: Operation,
  request: ExecutionRequest,
  shuttingDown: AbortSignal,
  work: (step: Step) => Promise<void>,
): Promise<void> {
  const { operations, transitions } = deps.ledger;
  const { key } = operation;
  const known = await secretsToMask(deps, operation, request);

  const cancel = new AbortController();
  const interrupt = new AbortController();
  const done = new AbortController();
  // The step gets its own signal, because Node never frees signals that are derived from a long-lived signal.
  shuttingDown.throwIfAborted();
  const onShutdown = (): void => interrupt.abort();
  // Removed by hand: with the `signal` option, Node 20 can fail to remove one of several listeners.
  shuttingDown.addEventListener('abort', onShutdown);
  let { cancelSignal } = operation;
  if (operation.cancelRequestedAt) cancel.abort();
  operations
    .watchStatus(key, (latest) => latest.cancelRequestedAt !== null, {
      signal: done.signal,
      isLong: operation.backgroundProcess !== undefined,
    })
    .then((latest) => {
      cancelSignal = latest.cancelSignal ?? undefined;
      if (latest.cancelRequestedAt) cancel.abort();
    })
    .catch(logFailure(`Watching for a cancel of operation ${key}`));

  let reportedAt = 0;
  const progress = (message: string): void => {
    if (Date.now() - reportedAt < PROGRESS_EVERY_MS) return;
    reportedAt = Date.now();
    transitions.reportProgress(key, message).catch(logFailure('Reporting progress'));
  };

  try {
    await work({
      ...deps,
      operation,
      request,
      known,
      cancelled: cancel.signal,
      cancelSignal: () => cancelSignal,
      interrupted: interrupt.signal,
      progress,
      fault: (point) => deps.fault(point, operation.operationId),
    });
  } finally {
    shuttingDown.removeEventListener('abort', onShutdown);
    done.abort();
  }
}
