import { STATUS_CODES } from 'node:http';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import type { ErrorCode, Failure } from '../shared/errors.js';

const statuses: Partial<Record<ErrorCode, ContentfulStatusCode>> = {
  invalid_request: 400,
  unauthenticated: 401,
  forbidden: 403,
  policy_denied: 403,
  ticket_missing: 403,
  ticket_invalid: 403,
  ticket_expired: 403,
  ticket_mismatch: 403,
  ticket_revoked: 403,
  artifact_quarantined: 403,
  not_found: 404,
  timeout: 408,
  operation_conflict: 409,
  write_in_doubt: 409,
  tool_changed: 409,
  not_approvable: 409,
  host_in_use: 409,
  tenant_busy: 409,
  verification_failed: 409,
  host_unreachable: 502,
  quota_exceeded: 429,
  not_resolvable: 409,
  not_compensable: 409,
  not_replayable: 409,
  changes_unavailable: 409,
  name_taken: 409,
  environment_unavailable: 409,
  volume_in_use: 409,
  process_closed: 409,
  not_ready: 409,
  target_unreachable: 502,
  request_too_large: 413,
  isolation_unavailable: 422,
  feature_unavailable: 422,
  secret_missing: 422,
  invalid_config: 422,
  login_required: 422,
  login_failed: 422,
  host_disk_low: 429,
  store_unavailable: 503,
  stop_unconfirmed: 504,
  engine_unavailable: 503,
};

export function httpStatusOf(code: ErrorCode): ContentfulStatusCode {
  return statuses[code] ?? 500;
}

/** An RFC 9457 problem, with Writ's stable `code` beside the standard members. */
export function problem({ code, message }: Failure): Response {
  const status = httpStatusOf(code);
  const headers: Record<string, string> = { 'Content-Type': 'application/problem+json' };
  if (status === 401) headers['WWW-Authenticate'] = 'Bearer';
  // Close the connection, because the rest of a stalled body may never arrive.
  if (status === 408) headers.Connection = 'close';
  const body = { type: `urn:writ:error:${code}`, title: STATUS_CODES[status], status, detail: message, code };
  return new Response(JSON.stringify(body), { status, headers });
}
