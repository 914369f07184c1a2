import { matchesPath } from './path-pattern.js';
import type { HttpTarget } from './targets.js';

/** Keyed by lower-case name. */
type Headers = Record<string, string | string[] | undefined> & { upgrade?: string; 'content-type'?: string };

/** The parts of an HTTP request that network rules examine. */
export interface Intent {
  url: URL;
  method: string;
  headers: Headers;
  repositories?: Repositories;
  /** Set for a POST that the proxy has inspected and found only to read, such as a Git LFS download. */
  isKnownRead?: boolean;
}

/**
 * Remembers the URLs that servers have advertised as git repositories. A git fetch is a POST, which would
 * count as a write. It counts as a read only at one of these URLs.
 */
export class Repositories {
  readonly #fetchUrls = new Set<string>();

  learnFrom({ href }: URL, answer: Headers): void {
    if (!answer['content-type']?.startsWith('application/x-git-upload-pack-advertisement')) return;
    const [, repository] = /^([^?]*)\/info\/refs\?service=git-upload-pack$/.exec(href) ?? [];
    if (repository) this.#fetchUrls.add(`${repository}/git-upload-pack`);
  }

  fetchesAt({ href }: URL): boolean {
    return this.#fetchUrls.has(href);
  }
}

export const isReadMethod = (method: string): boolean => method === 'GET' || method === 'HEAD';

/**
 * The request's method, and any override that a web framework may obey, such as `X-HTTP-Method-Override` or
 * `?_method=`.
 */
export function methodsOf({ url, method, headers }: Intent): string[] {
  const overrides = Object.entries(headers)
    .filter(([name]) => /^x[-_](http[-_]method([-_]override)?|method[-_]override)$/.test(name))
    .map(([, value]) => String(value));
  return [method, ...overrides, ...url.searchParams.getAll('_method')].map((name) => name.toUpperCase());
}

/** Anything that is not known to be a read is a write. */
export function isWrite(intent: Intent, reads: HttpTarget['reads'] = []): boolean {
  const { url, headers, repositories, isKnownRead } = intent;
  const isRead = (method: string): boolean => {
    if (reads.some(({ methods, path }) => methods.includes(method) && matchesPath(path, url.pathname)))
      return true;
    // A WebSocket counts as a write: it starts as a GET, but can then carry anything.
    if (/websocket/i.test(headers.upgrade ?? '')) return false;
    if (isReadMethod(method)) return !url.searchParams.getAll('service').includes('git-receive-pack');
    return method === 'POST' && (isKnownRead === true || repositories?.fetchesAt(url) === true);
  };
  return !methodsOf(intent).every(isRead);
}
