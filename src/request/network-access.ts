import type { Destination, NetworkContext } from '../channels/define-action.js';
import { WritError } from '../shared/errors.js';
import { isReadMethod } from '../shared/network/intent.js';
import { modelApiNames, targetOfRule } from '../shared/network/model-apis.js';
import {
  hostOf,
  type NamedPlace,
  type NetworkRule,
  type PublicPlace,
  portOf,
} from '../shared/network/rule.js';
import {
  auditedRegistries,
  type HttpTarget,
  INTERNET,
  type RegistryName,
  registryNames,
  type Target,
  type Targets,
  type TcpTarget,
} from '../shared/network/targets.js';
import { type Grant, risks } from '../shared/ticket.js';
import type { Environment } from './environment.js';

interface TargetRule extends NetworkRule<NamedPlace> {
  target: HttpTarget;
}

/**
 * Everything that a process may reach. The ticket's grant and the proxy's rules are both derived from this.
 */
export interface NetworkAccess {
  /** Whether every public host is allowed. */
  audited: boolean;
  /** If true, all writes are blocked, whatever the rules allow. */
  readOnly?: boolean;
  /** Set for a capability's route, which may write to a target that has `onlyCapabilities`. */
  isCapability?: boolean;
  hosts: NetworkRule<PublicPlace>[];
  targets: TargetRule[];
  /** Writ cannot read raw TCP, so each of these is allowed whole, and counts as a write. */
  tcpTargets: { name: string; target: TcpTarget }[];
  /** The allowed package registries. `scripts` is set by a rule such as `npm:scripts`. */
  registries: Partial<Record<RegistryName, { scripts: boolean }>>;
}

export const isRegistry = (name: string): name is RegistryName =>
  registryNames.includes(name as RegistryName);

/** Whether the rule lets any write through. */
export function mayWrite({ place, methods }: NetworkRule): boolean {
  return place.access !== 'read' && !methods?.every(isReadMethod);
}

export const noAccess = (): NetworkAccess => ({
  audited: false,
  hosts: [],
  targets: [],
  tcpTargets: [],
  registries: {},
});

/**
 * Resolves the request's network rules against the configured targets. Undefined if the network mode is
 * `none`.
 */
export function networkAccessOf(
  { mode, allow, readOnly }: Environment['network'],
  targets: Targets,
  path = 'environment.network.allow',
): NetworkAccess | undefined {
  if (mode === 'none') return undefined;
  const audited = mode === 'audited';
  const access: NetworkAccess = { ...noAccess(), audited, readOnly };
  if (audited) for (const name of auditedRegistries) access.registries[name] = { scripts: false };
  for (const [index, { place, ...narrowing }] of allow.entries()) {
    const refuse = (why: string): WritError => new WritError('invalid_request', `${path}[${index}]: ${why}.`);
    if ('hosts' in place) {
      access.hosts.push({ ...narrowing, place });
    } else if (isRegistry(place.name)) {
      const isApt = place.name === 'apt';
      if (narrowing.methods || narrowing.path || place.access === 'write') {
        throw refuse(
          `a registry is allowed whole. Write ${place.name}${isApt ? '' : ` or ${place.name}:scripts`}`,
        );
      }
      if (isApt && place.access === 'scripts')
        throw refuse("apt always runs a package's scripts. Write only apt");
      const scripts = place.access === 'scripts' || access.registries[place.name]?.scripts === true;
      access.registries[place.name] = { scripts };
    } else {
      const target = targetOfRule(targets, place.name);
      if (!target && modelApiNames.includes(place.name))
        throw refuse(
          `the built-in target ${place.name} is off, because a target in writ.yaml has its host or its secret. Allow that target instead`,
        );
      if (!target) {
        const known = [...Object.keys(targets), ...registryNames].join(', ');
        throw refuse(`there is no target "${place.name}". Use one of ${known}, or add it to writ.yaml`);
      }
      if (target.kind === 'tcp') {
        if (narrowing.methods || narrowing.path || (place.access ?? 'write') !== 'write')
          throw refuse(`${place.name} is raw TCP, which always counts as a write. Write only ${place.name}`);
        access.tcpTargets.push({ name: place.name, target });
        continue;
      }
      if (target.kind !== 'http')
        throw refuse(`${place.name} is reached only by its own kind of action. Drop it`);
      if (place.access === 'scripts') throw refuse('only npm and pypi take ":scripts". Drop it');
      access.targets.push({ ...narrowing, place, target });
    }
  }
  return access;
}

/**
 * Read-only access for a git clone: to the target at the repository's origin, or else to that public host.
 */
export function cloneAccessOf(
  git: Environment['workspace']['git'],
  targets: Targets,
): NetworkAccess | undefined {
  if (!git) return undefined;
  const url = new URL(git.url);
  for (const [name, target] of Object.entries(targets)) {
    if (target.kind === 'http' && target.origin === url.origin)
      return { ...noAccess(), targets: [{ place: { name, access: 'read' }, target }] };
  }
  const place: PublicPlace = {
    hosts: hostOf(url),
    protocol: url.protocol,
    port: portOf(url),
    access: 'read',
  };
  return { ...noAccess(), hosts: [{ place }] };
}

/**
 * The access for an action that the worker sends: the environment's rules, plus the action's own target. If a
 * rule already names that target, only the rule applies.
 */
export function destinationAccessOf(
  { name, target }: Destination,
  { network, targets }: NetworkContext,
): NetworkAccess {
  const access = {
    ...(networkAccessOf(network, targets) ?? noAccess()),
    registries: {},
    readOnly: network.readOnly,
  };
  if (name && target?.kind === 'http' && !access.targets.some(({ place }) => place.name === name))
    access.targets.push({ place: { name }, target });
  return access;
}

/**
 * What the server of a stdio target may reach during one call. Undefined for another kind of target, and for a
 * server with no `allow`. A call that only reads gets each rule as a rule for reads, and no raw TCP.
 */
export function serverAccessOf({ target, writes }: Destination, targets: Targets): NetworkAccess | undefined {
  if (target?.kind !== 'stdio' || target.mcp.allow.length === 0) return undefined;
  const network = { mode: 'allowlist', allow: target.mcp.allow, readOnly: !writes } as const;
  const access = networkAccessOf(network, targets, 'mcp.allow');
  if (writes || !access) return access;
  const forReads = <Rule extends NetworkRule>(rule: Rule): Rule => ({
    ...rule,
    place: { ...rule.place, access: 'read' },
  });
  return {
    ...access,
    hosts: access.hosts.map(forReads),
    targets: access.targets.map(forReads),
    tcpTargets: [],
  };
}

/** What a ticket must grant for an action that the worker sends. That includes what a stdio server can reach. */
export function grantsOfDestination(destination: Destination, targets: Targets): Grant[] {
  const { name, target, writes } = destination;
  const serverAccess = serverAccessOf(destination, targets);
  return [...grantOf(name, writes && 'write', target?.risk), ...(serverAccess ? grantsOf(serverAccess) : [])];
}

/**
 * What a ticket must grant for one target. The scope `NAME:read` is always included. `extraScope`, such as
 * "write" or "scripts", adds a second scope, at the target's risk level for writes.
 */
function grantOf(
  name: string = INTERNET,
  extraScope: string | false,
  risk: Target['risk'] = { read: 'low', write: 'medium' },
): Grant[] {
  return [
    { targets: [name], scopes: [`${name}:read`], risk: risk.read },
    ...(extraScope ? [{ targets: [name], scopes: [`${name}:${extraScope}`], risk: risk.write }] : []),
  ];
}

/** What a ticket must grant for a process to have this network access. */
export function grantsOf({ audited, hosts, targets, tcpTargets, registries }: NetworkAccess): Grant[] {
  return [
    ...(audited ? grantOf(INTERNET, 'write') : []),
    ...hosts.flatMap((rule) => grantOf(INTERNET, mayWrite(rule) && 'write')),
    ...targets.flatMap((rule) => grantOf(rule.place.name, mayWrite(rule) && 'write', rule.target.risk)),
    ...tcpTargets.flatMap(({ name, target }) => grantOf(name, 'write', target.risk)),
    ...Object.entries(registries).flatMap(([name, { scripts }]) => grantOf(name, scripts && 'scripts')),
  ];
}

/** Merges grants into a grant with all their targets and scopes, and the highest risk. */
export function mergeGrants(grants: Grant[]): Grant {
  const all = (field: 'targets' | 'scopes'): string[] =>
    [...new Set(grants.flatMap((grant) => grant[field]))].sort();
  return {
    targets: all('targets'),
    scopes: all('scopes'),
    risk: risks.findLast((risk) => grants.some((grant) => grant.risk === risk)) ?? 'low',
  };
}

export { isReadMethod };
