import type { FileContent } from '../shared/fields.js';
import type { Phase } from '../shared/observation.js';
import { type ExecutionRequest, parseRequest } from '../shared/request.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { Operation } from '../stores/ledger/operation.js';
import type { Dependencies } from './dependencies.js';
import { knownSecretsOf } from './known-secrets.js';
import { contentOf } from './sandboxes/launcher.js';
import type { Sandbox, SandboxSpec } from './sandboxes/provider.js';
import type { FileToPack } from './sandboxes/transfer.js';

const PROGRESS_EVERY_MS = 500;

/** All that one run of a step on the host works with. */
export interface Step extends Dependencies {
  /** As it stood when the step began. */
  operation: Operation;
  request: ExecutionRequest;
  sandbox: Sandbox;
  /** The secrets that must not show in anything that the operation leaves. */
  known: KnownSecrets;
  /** The operation is cancelled. */
  cancelled: AbortSignal;
  /** This run of the step must leave, and another will take over. */
  interrupted: AbortSignal;
  progress(message: string): void;
}

/** Which steps have work left. The workflow skips the others. */
export type Remaining = Record<Extract<Phase, 'prepare' | 'execute' | 'persist' | 'verify'>, boolean>;

export const isDone = (remaining: Remaining): boolean => !Object.values(remaining).includes(true);

export function remainingOf(operation: Operation, request: ExecutionRequest): Remaining {
  const { outcome, savedAt, evidence } = operation;
  const ran = outcome !== undefined && (outcome.ranToEnd || outcome.effect !== 'none');
  const { workspace, imageRef, network } = request.environment;
  const mayHaveMade = request.artifacts.length > 0 || network.mode !== 'none';
  const leftSomething = Boolean(outcome?.spooled?.streams.length) || (ran && mayHaveMade);
  const bringsSomething =
    Boolean(imageRef ?? workspace.archive ?? workspace.git) || Object.keys(workspace.files).length > 0;
  return {
    // An empty sandbox takes about as long as an activity's round trip, so `execute` makes its own.
    prepare: bringsSomething && !operation.manifest && !outcome,
    execute: !outcome,
    persist: leftSomething && !savedAt,
    verify: outcome?.ranToEnd === true && request.expectedEvidence.length > 0 && !evidence,
  };
}

export async function loadOperation(
  { ledger }: Pick<Dependencies, 'ledger'>,
  key: string,
): Promise<Pick<Step, 'operation' | 'request'>> {
  return {
    operation: await ledger.operations.get(key),
    request: parseRequest(await ledger.operations.requestOf(key)),
  };
}

export async function sandboxOf({ host }: Dependencies, operation: Operation): Promise<Sandbox> {
  return { provider: await host.provider(operation.provider), id: operation.key };
}

export function sandboxSpecOf(request: ExecutionRequest): SandboxSpec {
  return { budget: request.resourceBudget, imageRef: request.environment.imageRef };
}

export async function runStep(
  deps: Dependencies,
  key: string,
  interrupted: AbortSignal,
  work: (step: Step) => Promise<void>,
): Promise<Remaining> {
  const { operations, transitions } = deps.ledger;
  const { operation, request } = await loadOperation(deps, key);
  const sandbox = await sandboxOf(deps, operation);
  const known = await knownSecretsOf(deps.secrets, operation);

  const [cancel, done] = [new AbortController(), new AbortController()];
  if (operation.cancelRequestedAt) cancel.abort();
  operations
    .watch(key, (latest) => latest.cancelRequestedAt !== undefined, { signal: done.signal })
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
      sandbox,
      known,
      cancelled: cancel.signal,
      interrupted,
      progress,
    });
  } finally {
    done.abort();
  }
  return remainingOf(await operations.get(key), request);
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
