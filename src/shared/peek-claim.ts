import { bytesOfBase64 } from './text.js';

/**
 * Reads one field (a JWT claim) of a ticket without checking the signature. Use it only for defaults and
 * labels, never to authorize: admission verifies the ticket.
 */
export function peekClaim(ticket: unknown, name: 'operationId' | 'tenant' | 'jti'): string | undefined {
  try {
    const payload = (String(ticket).split('.')[1] ?? '').replaceAll('-', '+').replaceAll('_', '/');
    const claim = JSON.parse(new TextDecoder().decode(bytesOfBase64(payload)))[name];
    return typeof claim === 'string' ? claim : undefined;
  } catch {
    return undefined;
  }
}
