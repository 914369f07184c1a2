import { isReadMethod, mayWrite, type NetworkAccess } from '../request/network-access.js';
import { type Intent, isWrite, methodsOf } from '../shared/network/intent.js';
import { matchesPath } from '../shared/network/path-pattern.js';
import {
  coversHost,
  hostOf,
  isOwnLoopback,
  type NetworkRule,
  type PublicPlace,
  portOf,
  portsOfRule,
} from '../shared/network/rule.js';
import {
  type HttpTarget,
  type RegistryName,
  type TargetOf,
  type Targets,
  type TcpTarget,
  urlOfTarget,
} from '../shared/network/targets.js';
import { assertReachable, classifyHost } from './addresses.js';
import { Blocked } from './blocked.js';
import { archiveFileAt, isDistributionHost } from './packages/apt/archives.js';

type WebTarget = TargetOf<'http' | 'mcp'>;

/** The rules' decision to allow a request. */
export interface Permit {
  /**
   * The narrowest `network.allow` entry that would allow the request, such as `forge:read`. Absent when the
   * request goes to the action's own target or into the sandbox, and so needs no rule.
   */
  rule?: string;
  writes: boolean;
  /** The name of the target or the registry. */
  name?: string;
  target?: WebTarget;
  /** Set for a connection that is relayed as raw TCP. */
  tcpTarget?: TcpTarget;
  registry?: RegistryName;
  /** Set when the request goes to a server on the sandbox's own loopback. */
  isInside?: true;
}

/** A package registry's address on this host. */
export interface Mirror {
  name: RegistryName;
  url: URL;
  serves(url: URL): boolean;
}

const allowsEverything = (rule: NetworkRule): boolean => !rule.methods && !rule.path && mayWrite(rule);
const sharesPort = (a: URL, b: URL): boolean => hostOf(a) === hostOf(b) && portOf(a) === portOf(b);

/**
 * Decides what one process may send, and throws `Blocked` for the rest. A target or a package mirror is
 * allowed only by a rule that names it. For example, `*.example.com` does not allow a target at
 * `api.example.com`, since that would bypass the target's risk level.
 */
export class Rules {
  readonly #targets: { name: string; target: WebTarget; url: URL }[];
  readonly #tcpTargets: { name: string; target: TcpTarget; url: URL }[];
  private readonly readOnly: boolean;

  constructor(
    /** Replaced when the process's environment is widened. */
    public access: NetworkAccess,
    targets: Targets,
    private readonly mirrors: Mirror[],
    isProbe = false,
    /**
     * Whether the sender is a browser. Its TLS is always intercepted, so that every write is seen. Its
     * requests to localhost go to the environment's sandbox, not to the sandbox that the browser runs in.
     */
    private readonly isBrowser = false,
  ) {
    this.readOnly = isProbe || access.readOnly === true;
    this.#targets = Object.entries(targets).flatMap(([name, target]) =>
      'origin' in target ? { name, target, url: new URL(target.origin) } : [],
    );
    this.#tcpTargets = Object.entries(targets).flatMap(([name, target]) =>
      target.kind === 'tcp' ? { name, target, url: urlOfTarget(target) } : [],
    );
  }

  /** Returns the permit for an HTTP request, or throws `Blocked`. */
  judge(intent: Intent): Permit {
    const { url } = intent;
    const registry = this.#registriesServing(url).find((name) => this.access.registries[name]);
    if (registry && (isReadMethod(intent.method) || intent.isKnownRead) && !isWrite(intent)) {
      return { rule: registry, name: registry, registry, writes: false };
    }
    const permitFor = (name: string, target: HttpTarget): Permit => {
      const writes = isWrite(intent, target.reads);
      return { rule: writes ? name : `${name}:read`, writes, name, target };
    };
    const granted = this.access.targets.filter(({ target }) => target.origin === url.origin);
    for (const rule of granted) {
      const permit = permitFor(rule.place.name, rule.target);
      if (!this.#fits(rule, intent, permit.writes)) continue;
      if (!permit.writes || this.#mayWriteTo(rule.target)) return permit;
      const detail = `${rule.place.name} takes writes only through a capability. Call one of those.`;
      throw new Blocked('only_capabilities', { detail });
    }
    const { name, target } = granted[0]
      ? { name: granted[0].place.name, target: granted[0].target }
      : (this.#targets.find(({ target: { kind, origin } }) => kind === 'http' && origin === url.origin) ??
        {});
    if (name && target?.kind === 'http') throw this.#refusal(permitFor(name, target), granted);

    const writes = isWrite(intent);
    if (this.isBrowser && isOwnLoopback(url)) {
      if (writes && this.readOnly) throw this.#refusal({ writes }, []);
      return { name: 'sandbox', writes, isInside: true };
    }
    this.#assertPublic(url);
    const isPlainRead = !writes && methodsOf(intent).every(isReadMethod);
    const host = hostRuleFor(url);
    const permit = { rule: isPlainRead ? `GET ${host}` : writes ? host : `${host}:read`, writes };
    const covering = this.#hostRulesFor(url);
    if (covering.some((rule) => this.#fits(rule, intent, writes))) return permit;
    throw this.#refusal(isPlainRead && archiveFileAt(url) ? { rule: 'apt', writes } : permit, covering);
  }

  /**
   * Checks a CONNECT request. `secure` and `plain` are its host and port as an https and an http URL, since
   * the tunnel may carry either. Returns a permit if TLS may pass through unread, and undefined if the proxy
   * must intercept the connection and check each request. Throws `Blocked` if no rule allows the host.
   */
  judgeConnection(secure: URL, plain: URL): Permit | undefined {
    const granted = this.access.targets.filter(({ target }) => sharesPort(new URL(target.origin), secure));
    if (this.mirrors.some(({ name, url }) => this.access.registries[name] && sharesPort(url, secure)))
      return undefined;
    if (this.#isForApt(secure)) return undefined;
    if (granted.length > 0) {
      const passThrough = granted.find(
        (rule) => !rule.target.inspect && rule.target.origin === secure.origin && allowsEverything(rule),
      );
      if (!passThrough || this.readOnly || this.isBrowser || !this.#mayWriteTo(passThrough.target))
        return undefined;
      return {
        rule: passThrough.place.name,
        name: passThrough.place.name,
        target: passThrough.target,
        writes: true,
      };
    }
    const ungranted = this.#targets.find(
      ({ target, url }) => target.kind === 'http' && sharesPort(url, secure),
    );
    if (ungranted) throw new Blocked('not_allowed', { rule: `${ungranted.name}:read` });

    if (this.isBrowser && isOwnLoopback(plain)) return undefined;
    this.#assertPublic(secure);
    const rule = hostRuleFor(secure);
    if (this.#hostRulesFor(secure).length + this.#hostRulesFor(plain).length === 0) {
      throw new Blocked('not_allowed', { rule });
    }
    const passesThrough =
      !this.access.audited && !this.readOnly && this.#hostRulesFor(secure).some(allowsEverything);
    return passesThrough && !this.isBrowser ? { rule, writes: true } : undefined;
  }

  /**
   * Checks a connection to the URL's host and port. Returns undefined if no `tcp` target is there, and throws
   * `Blocked` if the process may not use the one that is.
   */
  judgeTcp(url: URL): Permit | undefined {
    const there = this.#tcpTargets.filter((one) => sharesPort(one.url, url));
    if (!there[0] || this.isBrowser) return undefined;
    const granted = this.access.tcpTargets.find(({ name }) => there.some((one) => one.name === name));
    if (!granted) {
      // An HTTP target at the same port is still reached as HTTP.
      if (this.access.targets.some(({ target }) => sharesPort(urlOfTarget(target), url))) return undefined;
      throw new Blocked('not_allowed', { rule: there[0].name });
    }
    const { name, target } = granted;
    const permit = { rule: name, name, tcpTarget: target, writes: true };
    if (this.readOnly) throw this.#refusal(permit, []);
    if (this.#mayWriteTo(target)) return permit;
    throw new Blocked('only_capabilities', {
      detail: `${name} takes writes only through a capability. Call one of those.`,
    });
  }

  /** Checks a DNS look-up of the URL's host. Throws `Blocked` unless some rule covers some port of that host. */
  judgeName(url: URL): void {
    const host = hostOf(url);
    const { audited, hosts, targets, tcpTargets, registries } = this.access;
    const isHere = (other: URL): boolean => hostOf(other) === host;
    const mirrors = this.mirrors.filter((mirror) => isHere(mirror.url));
    if (mirrors.some(({ name }) => registries[name]) || this.#isForApt(url)) return;
    if ([...targets, ...tcpTargets].some(({ target }) => isHere(urlOfTarget(target)))) return;

    const web = this.#targets.find((one) => one.target.kind === 'http' && isHere(one.url));
    if (web) throw new Blocked('not_allowed', { rule: `${web.name}:read` });
    const isCovered = audited || hosts.some(({ place }) => coversHost(place.hosts, host));
    const named = mirrors[0] ?? this.#tcpTargets.find((one) => isHere(one.url));
    if (named && !isCovered) throw new Blocked('not_allowed', { rule: named.name });
    assertReachable(classifyHost(host));
    if (!isCovered) throw new Blocked('not_allowed', { rule: host });
  }

  #registriesServing(url: URL): RegistryName[] {
    const names = this.mirrors.filter((one) => one.serves(url)).map(({ name }) => name);
    return archiveFileAt(url) ? [...names, 'apt'] : names;
  }

  #isForApt(url: URL): boolean {
    return this.access.registries.apt !== undefined && isDistributionHost(url);
  }

  #mayWriteTo({ onlyCapabilities }: HttpTarget | TcpTarget): boolean {
    return !onlyCapabilities || this.access.isCapability === true;
  }

  /**
   * Throws `Blocked` unless the URL is an ordinary public host: not a package mirror, a target or a private
   * address.
   */
  #assertPublic(url: URL): void {
    const host = hostOf(url);
    const mirrors = this.mirrors.filter((one) => sharesPort(one.url, url));
    const mirror = mirrors.find((one) => one.serves(url)) ?? mirrors[0];
    if (mirror && !this.access.registries[mirror.name])
      throw new Blocked('not_allowed', { rule: mirror.name });
    if (mirror) {
      const detail = `${mirror.name} only fetches packages. For more, make the registry a target.`;
      throw new Blocked('not_allowed', { detail });
    }
    const tcp = this.#tcpTargets.find((one) => sharesPort(one.url, url));
    if (tcp) {
      const detail = `This port is the target ${tcp.name}, which is reached only by raw TCP from a command.`;
      throw new Blocked('not_allowed', { detail });
    }
    assertReachable(classifyHost(host));
    const { name, target } = this.#targets.find((one) => hostOf(one.url) === host) ?? {};
    if (target) {
      const how = target.kind === 'mcp' ? 'by an mcp action' : `as ${target.origin}`;
      throw new Blocked('not_allowed', {
        detail: `This host is the target ${name}, which is reached only ${how}.`,
      });
    }
  }

  #hostRulesFor(url: URL): NetworkRule[] {
    if (this.access.audited) return [{ place: { hosts: hostOf(url) } }];
    return this.access.hosts.filter(({ place }) => coversOrigin(place, url));
  }

  #fits(rule: NetworkRule, intent: Intent, writes: boolean): boolean {
    return (
      (!writes || (mayWrite(rule) && !this.readOnly)) &&
      methodsOf(intent).every((method) => rule.methods?.includes(method) ?? true) &&
      (!rule.path || matchesPath(rule.path, intent.url.pathname))
    );
  }

  #refusal({ rule, writes }: Permit, rulesForHost: NetworkRule[]): Blocked {
    if (writes && this.readOnly)
      return new Blocked('read_only', {
        detail: 'A probe, a tool under `reads`, or a network that is readOnly, may only read.',
      });
    return new Blocked(
      writes && rulesForHost.length > 0 && !rulesForHost.some(mayWrite) ? 'read_only' : 'not_allowed',
      {
        rule,
      },
    );
  }
}

function hostRuleFor(url: URL): string {
  return [80, 443].includes(portOf(url)) ? url.hostname : `${url.hostname}:${portOf(url)}`;
}

function coversOrigin(place: PublicPlace, url: URL): boolean {
  const { hosts, protocol } = place;
  return (
    coversHost(hosts, hostOf(url)) &&
    portsOfRule(place).includes(portOf(url)) &&
    (!protocol || protocol === url.protocol)
  );
}
