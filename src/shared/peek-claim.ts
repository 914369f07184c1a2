/** Reads a ticket without checking it. Only for defaults and for filing: admission does the checking. */
export function peekClaim(ticket: unknown, name: 'operationId' | 'tenant' | 'jti'): string | undefined {
  try {
    const claim = JSON.parse(Buffer.from(String(ticket).split('.')[1] ?? '', 'base64url').toString())[name];
    return typeof claim === 'string' ? claim : undefined;
  } catch {
    return undefined;
  }
}
