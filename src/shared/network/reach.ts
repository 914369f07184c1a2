import type { Environment } from '../environment.js';
import { WritError } from '../errors.js';
import { type Grant, risks } from '../ticket.js';
import { hostOf, type NamedPlace, type NetworkRule, type PublicPlace, portOf } from './rule.js';
import { INTERNET, type RegistryName, registryNames, type Target, type Targets } from './targets.js';

export interface TargetRule extends NetworkRule<NamedPlace> {
  target: Target;
}

/** All that a process may reach. The ticket's grant and the proxy's rules both come from this. */
export interface Reach {
  /** Every public host. */
  audited: boolean;
  hosts: NetworkRule<PublicPlace>[];
  targets: TargetRule[];
  registries: Partial<Record<RegistryName, { scripts: boolean }>>;
}

export const isReadMethod = (method: string): boolean => method === 'GET' || method === 'HEAD';

export const isRegistry = (name: string): name is RegistryName =>
  registryNames.includes(name as RegistryName);

export function mayWrite({ place, methods }: NetworkRule): boolean {
  return place.access !== 'read' && !methods?.every(isReadMethod);
}

/** Undefined when there is no way out at all. */
export function reachOf({ mode, allow }: Environment['network'], targets: Targets): Reach | undefined {
  if (mode === 'none') return undefined;
  const audited = mode === 'audited';
  const reach: Reach = { audited, hosts: [], targets: [], registries: {} };
  if (audited) for (const name of registryNames) reach.registries[name] = { scripts: false };
  for (const [index, { place, ...narrowing }] of allow.entries()) {
    const refuse = (why: string): WritError =>
      new WritError('invalid_request', `environment.network.allow[${index}]: ${why}.`);
    if ('hosts' in place) {
      reach.hosts.push({ ...narrowing, place });
    } else if (isRegistry(place.name)) {
      if (narrowing.methods || narrowing.path || place.access === 'write') {
        throw refuse(`a registry is allowed whole. Write ${place.name} or ${place.name}:scripts`);
      }
      const scripts = place.access === 'scripts' || reach.registries[place.name]?.scripts === true;
      reach.registries[place.name] = { scripts };
    } else {
      const target = Object.hasOwn(targets, place.name) ? targets[place.name] : undefined;
      if (!target) {
        const known = [...Object.keys(targets), ...registryNames].join(', ');
        throw refuse(`there is no target "${place.name}". Use one of ${known}, or add it to writ.yaml`);
      }
      if (place.access === 'scripts') throw refuse('only npm and pypi take ":scripts". Drop it');
      reach.targets.push({ ...narrowing, place, target });
    }
  }
  return reach;
}

/** A clone only reads, as the target that has its origin if there is one. */
export function cloneReachOf(git: Environment['workspace']['git'], targets: Targets): Reach | undefined {
  if (!git) return undefined;
  const url = new URL(git.url);
  const reach: Reach = { audited: false, hosts: [], targets: [], registries: {} };
  const named = Object.entries(targets).find(([, { origin }]) => origin === url.origin);
  if (named) return { ...reach, targets: [{ place: { name: named[0], access: 'read' }, target: named[1] }] };
  const place: PublicPlace = {
    hosts: hostOf(url),
    protocol: url.protocol,
    port: portOf(url),
    access: 'read',
  };
  return { ...reach, hosts: [{ place }] };
}

export function grantsOf({ audited, hosts, targets, registries }: Reach): Grant[] {
  const usual: Target['risk'] = { read: 'low', write: 'medium' };
  const grant = (name: string, beyondReading: string | false, risk = usual): Grant[] => [
    { targets: [name], scopes: [`${name}:read`], risk: risk.read },
    ...(beyondReading ? [{ targets: [name], scopes: [`${name}:${beyondReading}`], risk: risk.write }] : []),
  ];
  return [
    ...(audited ? grant(INTERNET, 'write') : []),
    ...hosts.flatMap((rule) => grant(INTERNET, mayWrite(rule) && 'write')),
    ...targets.flatMap((rule) => grant(rule.place.name, mayWrite(rule) && 'write', rule.target.risk)),
    ...Object.entries(registries).flatMap(([name, { scripts }]) => grant(name, scripts && 'scripts')),
  ];
}

export function unite(grants: Grant[]): Grant {
  const all = (field: 'targets' | 'scopes'): string[] =>
    [...new Set(grants.flatMap((grant) => grant[field]))].sort();
  return {
    targets: all('targets'),
    scopes: all('scopes'),
    risk: risks.findLast((risk) => grants.some((grant) => grant.risk === risk)) ?? 'low',
  };
}
