import type { TargetOf } from '../shared/network/targets.js';
import { Dialer } from './dialer.js';
import { Upstream } from './upstream.js';

const TERMINATE_WITHIN_MS = 1000;

/**
 * Returns a function that sends the DELETE which ends a session with an MCP target. The function works after the
 * operation has ended: it opens a connection of its own, with the dialler's checks, and records no event.
 */
export async function prepareSessionTermination(
  dialer: Dialer,
  target: TargetOf<'mcp'>,
  url: URL,
  given: Record<string, string>,
): Promise<() => Promise<void>> {
  const headers = { ...given, connection: 'close' };
  const proxyHeaders = await dialer.deps.proxyHeaders();
  const deps = {
    ...dialer.deps,
    proxyHeaders: async () => proxyHeaders,
    track: (socket) => void socket.on('error', () => {}),
  } satisfies Dialer['deps'];
  return async () => {
    const signal = AbortSignal.timeout(TERMINATE_WITHIN_MS);
    const request = { url, declared: target, method: 'DELETE', headers, signal };
    (await new Upstream(new Dialer(deps)).send(request)).destroy();
  };
}
