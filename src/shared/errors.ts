/** Codes are stable and safe to branch on; messages are not. docs/errors.md explains each. */
export const errorCodes = [
  'invalid_request',
  'invalid_config',
  'request_too_large',
  'unauthenticated',
  'forbidden',
  'not_found',
  'ticket_missing',
  'ticket_invalid',
  'ticket_expired',
  'ticket_mismatch',
  'ticket_revoked',
  'policy_denied',
  'approval_required',
  'not_approvable',
  'quota_exceeded',
  'operation_conflict',
  'write_in_doubt',
  'not_resolvable',
  'not_compensable',
  'not_replayable',
  'changes_unavailable',
  'name_taken',
  'environment_unavailable',
  'volume_in_use',
  'image_in_use',
  'image_build_failed',
  'profile_in_use',
  'profile_unavailable',
  'isolation_unavailable',
  'feature_unavailable',
  'host_disk_low',
  'host_disk_full',
  'secret_missing',
  'login_required',
  'login_failed',
  'provision_failed',
  'precondition_failed',
  'not_ready',
  'snapshot_failed',
  'memory_unavailable',
  'exit_nonzero',
  'code_error',
  'process_closed',
  'timeout',
  'out_of_memory',
  'disk_full',
  'output_limit',
  'process_limit',
  'file_error',
  'patch_rejected',
  'egress_blocked',
  'target_unreachable',
  'host_key_mismatch',
  'http_error',
  'sql_error',
  'row_limit',
  'tool_error',
  'tool_changed',
  'step_failed',
  'guard_failed',
  'awaiting_person',
  'undo_failed',
  'answer_lost',
  'stop_unconfirmed',
  'resolved_by_hand',
  'cancelled',
  'evidence_failed',
  'evidence_unavailable',
  'artifact_limit',
  'artifact_quarantined',
  'content_withheld',
  'artifact_corrupt',
  'sandbox_lost',
  'host_unreachable',
  'host_in_use',
  'tenant_busy',
  'verification_failed',
  'store_unavailable',
  'engine_unavailable',
  'gateway_unreachable',
  'stack_failed',
  'state_incompatible',
  'internal',
] as const;

export type ErrorCode = (typeof errorCodes)[number];

export interface Failure {
  code: ErrorCode;
  message: string;
  /** Set with the code `approval_required`. */
  approvalId?: string;
}

/** An expected failure. Its message says what went wrong and what to do next. */
export class WritError extends Error {
  override readonly name = 'WritError';
  /** Set by the SDK. It is safe to send the request again with this id: the action will not run twice. */
  declare operationId?: string;
  readonly #approvalId?: string;
  readonly #problem?: string;

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions & Pick<Failure, 'approvalId'> & { problem?: string },
  ) {
    super(message, options);
    this.#approvalId = options?.approvalId;
    this.#problem = options?.problem;
  }

  /** What went wrong, without the message's advice, for a caller that gives its own. Absent on some errors. */
  get problem(): string | undefined {
    return this.#problem;
  }

  get failure(): Failure {
    const approvalId = this.#approvalId;
    return { code: this.code, message: this.message, ...(approvalId && { approvalId }) };
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is WritError {
  return error instanceof WritError && codes.includes(error.code);
}

/** Whether a failed system call ended with one of these errno names. */
export function hasErrno(error: unknown, ...names: string[]): boolean {
  return names.includes((error as NodeJS.ErrnoException | undefined)?.code ?? '');
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message || error.name : String(error);
}
