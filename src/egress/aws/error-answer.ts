import type { IncomingHttpHeaders } from 'node:http';
import type { Refusal } from '../refusal.js';

/**
 * Words one of Writ's refusals as an AWS error, if an AWS SDK sent the request. An SDK reports plain text only as a
 * parse error, which would hide the reason.
 */
export function awsErrorFor(
  headers: IncomingHttpHeaders,
  { status, text }: Refusal,
): { type: string; body: string } | undefined {
  const [, service] =
    /^AWS4-HMAC-SHA256 Credential=[^\s,]*\/([\w.-]+)\/aws4_request/.exec(headers.authorization ?? '') ?? [];
  if (!service) return undefined;
  const code = status === 403 ? 'WritBlocked' : 'WritFailed';
  const message = text.trim();
  const isForm = headers['content-type']?.startsWith('application/x-www-form-urlencoded');
  const isS3 = service.startsWith('s3');
  if (!isS3 && !isForm) return { type: 'application/json', body: JSON.stringify({ __type: code, message }) };
  const escaped = message.replace(/[&<>]/g, (one) => `&#${one.charCodeAt(0)};`);
  const error = `<Error><Code>${code}</Code><Message>${escaped}</Message></Error>`;
  return { type: 'application/xml', body: isS3 ? error : `<ErrorResponse>${error}</ErrorResponse>` };
}
