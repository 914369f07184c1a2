import type { IncomingMessage } from 'node:http';
import type { Credentials } from '../../shared/network/targets.js';
import type { AllowedRequest } from '../allowed-request.js';

const MAX_REDIRECTS = 5;
const SILENT_FOR_MS = 60_000;

/** A workload's request for a package. `clientGone` aborts when the workload disconnects. */
export type PackageFetch = AllowedRequest & { clientGone: AbortSignal };

/**
 * Fetches a package's index or file, following redirects, and returns undefined for a 404. An index may point
 * anywhere, so only the mirror's own origin gets the credentials or may have a private address. With `body`, the
 * request is a POST, which follows no redirect.
 */
export async function getFromMirror(
  { upstream, broker, clientGone }: PackageFetch,
  settings: Credentials & { mirror?: URL },
  start: URL,
  headers: Record<string, string>,
  body?: Buffer,
): Promise<{ answer: IncomingMessage; url: URL } | undefined> {
  for (let url = start, hops = 0; hops <= MAX_REDIRECTS && /^https?:$/.test(url.protocol); hops++) {
    const isMirror = url.origin === settings.mirror?.origin;
    const answer = await upstream.send({
      url,
      declared: isMirror ? {} : undefined,
      method: body ? 'POST' : 'GET',
      body: body && ((sink) => void sink.end(body)),
      signal: clientGone,
      silentForMs: SILENT_FOR_MS,
      headers: { 'user-agent': 'writ', ...headers, ...(isMirror && (await broker.headersFor(settings))) },
    });
    const { statusCode = 0 } = answer;
    const { location } = answer.headers;
    if (statusCode === 200) return { answer, url };
    answer.destroy();
    if (statusCode === 404) return undefined;
    if (body || !location || Math.floor(statusCode / 100) !== 3) {
      const hint = [401, 403].includes(statusCode) ? '. Give it a login under packages in writ.yaml' : '';
      throw new Error(`The mirror answered ${statusCode}${hint}`);
    }
    url = new URL(location, url);
  }
  throw new Error('The mirror redirects too often, or to something that is not HTTP');
}
