import { TEMPLATE_VARIABLE } from '../../request/openapi/plan.js';
import { ownValue } from '../../shared/json.js';
import { urlOf } from '../../shared/network/rule.js';
import { listOf, nodeOf } from './document.js';

/** Matches the scheme and host of a server's URL, or a host that was written without a scheme. */
const HOST = /^([^/]*\/\/[^/]*|[^/.]+\.[^/]+|\{[^/]*)/;

function serversOf(given: unknown): { origin?: string; path: string }[] {
  return listOf(given).flatMap((server) => {
    const { url, variables } = nodeOf(server);
    if (typeof url !== 'string') return [];
    const filled = url
      .trim()
      .replace(TEMPLATE_VARIABLE, (whole, name) =>
        String(nodeOf(ownValue(nodeOf(variables), name)).default ?? whole),
      );
    const path = filled
      .replace(HOST, '')
      .replace(/[?#].*/s, '')
      .replace(/^\.?\/*/, '/')
      .replace(/\/$/, '');
    return [{ origin: urlOf(filled)?.origin, path }];
  });
}

/**
 * The base path of an operation: that of the server at the target's origin, or else of the first server. A
 * variable that has no default stays in it, and becomes an argument.
 */
export function basePathOf(servers: { own: unknown; common: unknown }, origin?: string): string {
  const [own, common] = [serversOf(servers.own), serversOf(servers.common)];
  const isTarget = (server: { origin?: string }): boolean => origin !== undefined && server.origin === origin;
  const candidates = own.length > 0 ? own : common;
  const chosen = candidates.find(isTarget) ?? candidates[0];
  if (chosen?.origin && !isTarget(chosen) && common.some(isTarget))
    throw new Error(`it is served by ${chosen.origin}, so it needs a target with that origin`);
  return chosen?.path ?? '';
}
