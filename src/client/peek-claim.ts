/** Reads a ticket without checking it. Only for filling in defaults: the worker does the checking. */
export function peekClaim(ticket: unknown, name: 'operationId' | 'tenant'): string | undefined {
  try {
    const claim = JSON.parse(Buffer.from(String(ticket).split('.')[1] ?? '', 'base64url').toString())[name];
    return typeof claim === 'string' ? claim : undefined;
  } catch {
    return undefined;
  }
}
