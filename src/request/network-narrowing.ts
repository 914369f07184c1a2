import { matchesWildcard } from '../shared/network/path-pattern.js';
import { coversHost, type NetworkRule } from '../shared/network/rule.js';
import { auditedRegistries } from '../shared/network/targets.js';
import type { Environment } from './environment.js';
import { isRegistry } from './network-access.js';

type Network = Environment['network'];

/**
 * Checks that an action's network (`inner`) stays within its environment's network (`outer`). Returns the
 * first field that allows more, if any. A rule that cannot be shown to be covered counts as allowing more.
 */
export function findWidening(inner: Network, outer: Network): string | undefined {
  if (inner.mode === 'audited' && outer.mode !== 'audited') return 'mode';
  if (outer.readOnly && !inner.readOnly && inner.mode !== 'none') return 'readOnly';
  const isCovered = (rule: NetworkRule): boolean =>
    (outer.mode === 'audited' && isAllowedWhenAudited(rule)) ||
    outer.allow.some((wide) => covers(wide, rule));
  const at = inner.allow.findIndex((rule) => !isCovered(rule));
  return at < 0 ? undefined : `allow[${at}]`;
}

const isAllowedWhenAudited = ({ place }: NetworkRule): boolean =>
  'hosts' in place || (auditedRegistries.some((name) => name === place.name) && place.access !== 'scripts');

function covers(wide: NetworkRule, narrow: NetworkRule): boolean {
  return (
    coversPlace(wide.place, narrow.place) &&
    (!wide.methods || Boolean(narrow.methods?.every((method) => wide.methods?.includes(method)))) &&
    // The narrow path is matched as plain text: `/api/*` covers `/api/v1/*`, but `/api/v1` does not cover
    // `/api/*`.
    (!wide.path || (narrow.path !== undefined && matchesWildcard(wide.path, narrow.path)))
  );
}

function coversPlace(wide: NetworkRule['place'], narrow: NetworkRule['place']): boolean {
  if ('name' in wide) {
    if (!('name' in narrow) || narrow.name !== wide.name) return false;
    if (narrow.access === 'scripts') return wide.access === 'scripts';
    return wide.access !== 'read' || narrow.access === 'read' || isRegistry(wide.name);
  }
  return (
    'hosts' in narrow &&
    (wide.hosts === narrow.hosts || (!narrow.hosts.includes('/') && coversHost(wide.hosts, narrow.hosts))) &&
    wide.port === narrow.port &&
    (!wide.access || wide.access === narrow.access) &&
    (!wide.protocol || wide.protocol === narrow.protocol)
  );
}
