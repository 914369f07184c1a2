import type { IncomingHttpHeaders } from 'node:http';
import { matchesPath } from '../../shared/network/path-pattern.js';
import { isReadMethod } from '../../shared/network/reach.js';
import type { Target } from '../../shared/network/targets.js';

/** A request, as far as rules look at it. */
export interface Intent {
  url: URL;
  method: string;
  headers: IncomingHttpHeaders;
}

/** Its own method, and any that it asks a framework to use in its place. */
export function methodsOf({ url, method, headers }: Intent): string[] {
  const overrides = Object.entries(headers)
    .filter(([name]) => /^x[-_](http[-_]method([-_]override)?|method[-_]override)$/.test(name))
    .map(([, value]) => String(value));
  return [method, ...overrides, ...url.searchParams.getAll('_method')].map((name) => name.toUpperCase());
}

/** Anything that is not known to be a read is a write. */
export function isWrite(intent: Intent, reads: Target['reads'] = []): boolean {
  const { url, headers } = intent;
  const isRead = (method: string): boolean => {
    if (reads.some(({ methods, path }) => methods.includes(method) && matchesPath(path, url.pathname)))
      return true;
    // A WebSocket starts as a GET, and then carries anything.
    if (/websocket/i.test(headers.upgrade ?? '')) return false;
    if (isReadMethod(method)) return !url.searchParams.getAll('service').includes('git-receive-pack');
    return (
      method === 'POST' &&
      matchesPath('/*git-upload-pack', url.pathname) &&
      /^(\/[\w.~%+@-]+)*\/git-upload-pack$/.test(url.pathname + url.search) &&
      headers['content-type'] === 'application/x-git-upload-pack-request'
    );
  };
  return !methodsOf(intent).every(isRead);
}
