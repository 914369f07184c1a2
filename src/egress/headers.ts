import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';

const HOP_BY_HOP =
  /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|host|content-length|http2-settings|alt-svc)$/;

/**
 * Returns the headers without the hop-by-hop ones. Framing headers are dropped too, and set by the caller, so that
 * a second request cannot be smuggled in the body.
 */
export function endToEndHeaders({ rawHeaders, headers }: IncomingMessage): [string, string][] {
  const listed = headers.connection
    ?.toLowerCase()
    .split(',')
    .map((name) => name.trim());
  return pairsOf(rawHeaders).filter(
    ([name]) => !HOP_BY_HOP.test(name.toLowerCase()) && !listed?.includes(name.toLowerCase()),
  );
}

export function pairsOf(rawHeaders: string[]): [string, string][] {
  return rawHeaders.flatMap((name, index): [string, string][] => {
    const value = rawHeaders[index + 1];
    return index % 2 === 0 && value !== undefined ? [[name, value]] : [];
  });
}

/**
 * The workload's headers in their original letter case, overridden by `own`, whose names are in lower case. A
 * header that is undefined in `own` is removed.
 */
export function outgoingHeaders(request: IncomingMessage, own: OutgoingHttpHeaders): OutgoingHttpHeaders {
  const spellings = new Map<string, [string, string[]]>();
  for (const [name, value] of endToEndHeaders(request)) {
    // Many servers read "_" in a name as "-", so overriding `x-api-key` must also drop the workload's
    // `X_Api_Key`.
    if (Object.hasOwn(own, name.toLowerCase().replaceAll('_', '-'))) continue;
    const [first, values] = spellings.get(name.toLowerCase()) ?? [name, []];
    spellings.set(name.toLowerCase(), [first, [...values, value]]);
  }
  return Object.fromEntries([
    ...spellings.values(),
    ...Object.entries(own).filter(([, value]) => value !== undefined),
  ]);
}

/** The approximate size of a message's start line and headers. */
export function headBytes({ url, rawHeaders }: IncomingMessage): number {
  return rawHeaders.reduce((bytes, text) => bytes + text.length + 2, url?.length ?? 0);
}
