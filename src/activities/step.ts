import type { FaultPoint } from '../shared/faults.js';
import type { FileContent } from '../shared/fields.js';
import type { JsonObject } from '../shared/json.js';
import { keepsSandbox } from '../shared/needs.js';
import type { Phase } from '../shared/observation.js';
import { hasOutput } from '../shared/outcome.js';
import type { PlaceholderValues } from '../shared/placeholders.js';
import { type ExecutionRequest, parseRoute } from '../shared/request.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import { Moved } from '../stores/ledger/mover.js';
import { isDueToReroute, type Operation } from '../stores/ledger/operation.js';
import type { Dependencies } from './dependencies.js';
import { knownSecretsOf } from './known-secrets.js';
import { contentOf } from './sandboxes/launcher.js';
import type { Sandbox, SandboxSpec } from './sandboxes/provider.js';
import type { FileToPack } from './sandboxes/transfer.js';

const PROGRESS_EVERY_MS = 500;

/** All that one run of a step on the host works with. */
export interface Step extends Omit<Dependencies, 'fault'> {
  /** As it stood when the step began. */
  operation: Operation;
  request: ExecutionRequest;
  /** The secrets that must not show in anything that the operation leaves. */
  known: KnownSecrets;
  /** The operation is cancelled. */
  cancelled: AbortSignal;
  /** This worker is leaving, and the next will take over. */
  interrupted: AbortSignal;
  progress(message: string): void;
  fault(point: FaultPoint): Promise<void>;
}

/** Which steps have work left. The workflow skips the others. */
export type Remaining = Record<
  Extract<Phase, 'prepare' | 'execute' | 'reconcile' | 'persist' | 'verify'>,
  boolean
> & {
  /** How long to wait before the next look at a doubt. Null: until something happens. */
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

export function remainingOf(operation: Operation, request: ExecutionRequest): Remaining {
  const { outcome, savedAt, evidence, doubtedAt, recovery, finishedAt } = operation;
  if (finishedAt) return NOTHING_LEFT;
  if (isDueToReroute(operation)) return { ...NOTHING_LEFT, execute: true };
  const ran = outcome !== undefined && (outcome.ranToEnd || outcome.effect !== 'none');
  const { workspace, imageRef, network, volumes } = request.environment;
  const mayHaveMade =
    request.artifacts.length > 0 ||
    Object.keys(volumes).length > 0 ||
    (network.mode !== 'none' && keepsSandbox(request));
  const leftSomething = outcome !== undefined && (hasOutput(outcome) || (ran && mayHaveMade));
  const bringsSomething =
    !operation.sandboxId &&
    (Boolean(imageRef ?? workspace.archive ?? workspace.git ?? workspace.snapshot) ||
      Object.keys(workspace.files).length > 0);
  const wasRefused = outcome?.error !== undefined && outcome.effect === 'none';
  const pauseMs = recovery?.nextLookupAt ? Math.max(1, Date.parse(recovery.nextLookupAt) - Date.now()) : null;
  return {
    // An empty sandbox takes about as long as an activity's round trip, so `execute` makes its own.
    prepare: bringsSomething && keepsSandbox(request) && !operation.manifest && !outcome,
    execute: !outcome,
    reconcile: doubtedAt !== undefined || hasJobToStop(operation, request),
    persist: leftSomething && !savedAt,
    verify: outcome?.ranToEnd === true && !wasRefused && request.expectedEvidence.length > 0 && !evidence,
    pauseMs: doubtedAt && recovery?.lookedAt ? pauseMs : undefined,
  };
}

/** Whether a cancel still has to reach the target, by `recovery.cancel`. Evidence that passed shows a job that is over. */
function hasJobToStop(
  { cancelRequestedAt, outcome, evidence, recovery }: Operation,
  request: ExecutionRequest,
): boolean {
  if (!cancelRequestedAt || !request.recovery.cancel || !outcome || outcome.effect === 'none') return false;
  const passed = evidence?.filter((check) => check.passed).length;
  const isOver = Boolean(passed) && passed === request.expectedEvidence.length;
  return !isOver && !['cancel', 'person'].includes(recovery?.resolution?.by ?? '');
}

/** What a step and the tasks beside it all work with. */
export type Workplace = Omit<Dependencies, 'fault'>;

export async function loadRequest(
  { ledger }: Pick<Dependencies, 'ledger'>,
  key: string,
): Promise<ExecutionRequest> {
  return parseRoute(await ledger.operations.routeOf(key));
}

export async function sandboxOf({ host, operation }: Pick<Step, 'host' | 'operation'>): Promise<Sandbox> {
  return { provider: await host.provider(operation.provider), id: operation.sandboxId ?? operation.key };
}

export function placeholderValuesOf({ operation, request }: Step, result?: JsonObject): PlaceholderValues {
  return { operationId: operation.operationId, input: request.capability?.input, result };
}

export function sandboxSpecOf(request: ExecutionRequest): SandboxSpec {
  return { budget: request.resourceBudget, imageRef: request.environment.imageRef };
}

export async function runStep(
  deps: Dependencies,
  key: string,
  leaving: AbortSignal,
  work: (step: Step) => Promise<void>,
): Promise<Remaining> {
  const { operations } = deps.ledger;
  const operation = await operations.get(key);
  // A workflow that was reset comes by again, when retention may have taken the request.
  if (operation.releasedAt) return NOTHING_LEFT;
  if (operation.host !== deps.host.settings.id) throw new Moved(key);
  const request = await loadRequest(deps, key);
  await withStep({ ...deps, ledger: deps.ledger.during(operation) }, operation, request, leaving, work);
  return remainingOf(await operations.get(key), operation.routing ? await loadRequest(deps, key) : request);
}

export async function withStep(
  deps: Dependencies,
  operation: Operation,
  request: ExecutionRequest,
  leaving: AbortSignal,
  work: (step: Step) => Promise<void>,
): Promise<void> {
  const { operations, transitions } = deps.ledger;
  const { key } = operation;
  const known = await knownSecretsOf(deps.secrets, operation);

  const [cancel, interrupt, done] = [new AbortController(), new AbortController(), new AbortController()];
  // A signal of its own, since Node keeps whatever was ever derived from one that lasts.
  leaving.throwIfAborted();
  leaving.addEventListener('abort', () => interrupt.abort(), { signal: done.signal });
  if (operation.cancelRequestedAt) cancel.abort();
  operations
    .glance(key, (latest) => latest.cancelRequestedAt !== null, { signal: done.signal })
    .then((latest) => latest.cancelRequestedAt && cancel.abort())
    // The workflow's own kill does not depend on this watch.
    .catch(() => {});

  let reportedAt = 0;
  const progress = (message: string): void => {
    if (Date.now() - reportedAt < PROGRESS_EVERY_MS) return;
    reportedAt = Date.now();
    transitions.reportProgress(key, message).catch(() => {});
  };

  try {
    await work({
      ...deps,
      operation,
      request,
      known,
      cancelled: cancel.signal,
      interrupted: interrupt.signal,
      progress,
      fault: (point) => deps.fault(point, operation.operationId),
    });
  } finally {
    done.abort();
  }
}

export async function resolveContent(
  { artifacts, operation }: Step,
  given: FileContent,
): Promise<FileToPack> {
  if (typeof given === 'string') return contentOf(given);
  const octal = (mode: string | undefined): number | undefined =>
    mode ? Number.parseInt(mode, 8) : undefined;
  if (given.uri === undefined) {
    return { ...contentOf(given.text ?? Buffer.from(given.base64 ?? '', 'base64')), mode: octal(given.mode) };
  }
  const artifact = await artifacts.describe(operation.tenant, given.uri);
  return {
    bytes: artifact.bytes,
    mode: octal(given.mode ?? artifact.mode),
    open: () => artifacts.open(operation.tenant, artifact),
  };
}

export async function resolveFiles(
  step: Step,
  files: Record<string, FileContent>,
): Promise<Record<string, FileToPack>> {
  const resolved: Record<string, FileToPack> = {};
  for (const [path, given] of Object.entries(files)) resolved[path] = await resolveContent(step, given);
  return resolved;
}
