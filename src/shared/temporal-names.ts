import { revealHidden } from './hidden-characters.js';
import { fitWorkflowId } from './workflow-id.js';

export const DEFAULT_NAMESPACE = 'default';
export const EXECUTION_WORKFLOW = 'execution';
export const RECONCILIATION_WORKFLOW = 'reconciliation';
/** Runs a capability's steps, and undoes them after a failure. */
export const SAGA_WORKFLOW = 'saga';
export const ENVIRONMENT_WORKFLOW = 'environment';
/** The periodic clean-up. It restarts operations that lost their workflow, and applies retention. */
export const SWEEP_WORKFLOW = 'sweep';
export const CANCEL_SIGNAL = 'cancel';
/** Wakes a waiting `reconciliation`, `saga` or `environment` workflow, so that it runs its next step now. */
export const WAKE_SIGNAL = 'look';
/**
 * Tells a workflow that its operation's host has changed, so that it reads the host from the ledger again.
 */
export const MOVED_SIGNAL = 'moved';
export const RESOLVE_UPDATE = 'resolve';
export const RESOLUTION_EXAMPLE = '{ "effect": "applied", "reason": "How you know", "by": "Your name" }';
export const CONTROL_QUEUE = 'writ';

/** A host's task queue, for the steps that touch a sandbox on that host. */
export const hostQueue = (host: string): string => `writ-host-${host}`;

/** Kills have their own task queue, so that they never wait behind the steps that they are meant to stop. */
export const killQueue = (host: string): string => `writ-kill-${host}`;

const labelOf = (tenant: string, operationId: string): string => `${tenant}/${revealHidden(operationId)}`;

export const submissionWorkflowId = (
  tenant: string,
  operationId: string,
  fingerprint: string,
  submissionId: string,
): string => fitWorkflowId(labelOf(tenant, operationId), `/${fingerprint.slice(0, 16)}/${submissionId}`);

/** Whether `submissionWorkflowId` made this id for this tenant. */
export const isSubmissionOf = (tenant: string, workflowId: string): boolean =>
  workflowId.startsWith(`${tenant}/`) && /.\/[0-9a-f]{16}\/[0-9a-f]{24}$/.test(workflowId);

/** Leaves room for the longest ending that the functions below add. */
const PREFIX_BYTES = 200;

export const workflowIdPrefixOf = (tenant: string, operationId: string): string =>
  fitWorkflowId(labelOf(tenant, operationId), '/', PREFIX_BYTES);

type Named = Pick<OperationReference, 'key' | 'workflowIdPrefix'>;

/** One id for each operation, so that only one workflow reconciles it. */
export const reconciliationId = ({ key, workflowIdPrefix = '' }: Named): string =>
  `${workflowIdPrefix}reconciliation/${key}`;

export const sagaId = ({ key, workflowIdPrefix = '' }: Named): string => `${workflowIdPrefix}saga/${key}`;

/** `opener` is the operation that made the environment's sandbox. */
export const environmentTimerId = (opener: Named, sandboxId = opener.key): string =>
  `${opener.workflowIdPrefix ?? ''}environment/${sandboxId}`;

/** A stdio server's sandbox has a suffix after its opener's key. Any other workflow id is returned as it is. */
export const withoutSandboxSuffix = (workflowId: string): string =>
  workflowId.replace(/(environment\/[0-9a-f]{24})-s[0-9a-f]{4}$/, '$1');

/** A sandbox's id begins with the key of the operation that made it. */
export const openerKeyOf = (sandboxId: string): string => sandboxId.replace(/-.*/, '');

/** The id of the `execution` workflow of a saga's step or undo. */
export const stepWorkflowId = (
  tenant: string,
  operationId: string,
  sagaKey: string,
  position: number,
): string => fitWorkflowId(labelOf(tenant, operationId), `/${sagaKey}/${position}`);

/** What a saga passes in place of a request. The step or undo is in the ledger already. */
export interface StepReference {
  stepKey: string;
}

/** What the gateway passes in place of a request, to keep request data out of the history. */
export interface SubmissionReference {
  submissionId: string;
}

export interface OperationReference {
  key: string;
  workflowIdPrefix?: string;
  /**
   * Absent while the operation is in the queue. Workflows that an earlier release started pass an empty
   * string.
   */
  host?: string;
}

/** One live period of an environment, from a `create` or `resume` until its sandbox stops. */
export interface EnvironmentReference {
  key: string;
  host: string;
  sandboxId: string;
}

export interface SweepOptions {
  /** Also reconciles every unknown operation now, and waits for the operations that the sweep restarts. */
  isThorough?: boolean;
}

export interface SweepReport {
  /** Unfinished operations that had no workflow. */
  restarted: number;
  /** Operations that are still unknown. */
  unknown: number;
  sandboxesRemoved: number;
  /** Sandboxes that the ledger does not know. They are kept, since their files may not be saved. */
  straySandboxes: string[];
  hostsAway: string[];
  operationsExpired: number;
  blobsRemoved: number;
  /** What failed, and why. The rest was done, and the next sweep tries these again. */
  failures: string[];
}

export interface WorkflowRun {
  workflowId: string;
  runId: string;
}

/** The Temporal search attributes that Writ sets on its workflows. All have the type Keyword. */
export const labelNames = ['WritTenant', 'WritRun', 'WritAction', 'WritRisk', 'WritStatus'] as const;
export type Labels = Partial<Record<(typeof labelNames)[number], string>>;
