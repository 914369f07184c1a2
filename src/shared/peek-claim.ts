import { bytesOfBase64 } from './text.js';

/** Reads a ticket without checking it. Only for defaults and for filing: admission does the checking. */
export function peekClaim(ticket: unknown, name: 'operationId' | 'tenant' | 'jti'): string | undefined {
  try {
    const payload = (String(ticket).split('.')[1] ?? '').replaceAll('-', '+').replaceAll('_', '/');
    const claim = JSON.parse(new TextDecoder().decode(bytesOfBase64(payload)))[name];
    return typeof claim === 'string' ? claim : undefined;
  } catch {
    return undefined;
  }
}
