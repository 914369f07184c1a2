import { isReadMethod, mayWrite, type NetworkAccess } from '../request/network-access.js';
import { type Intent, isWrite, methodsOf } from '../shared/network/intent.js';
import { matchesPath } from '../shared/network/path-pattern.js';
import { coversOrigin, hostOf, isOwnLoopback, type NetworkRule, portOf } from '../shared/network/rule.js';
import type { HttpTarget, RegistryName, TargetOf, Targets } from '../shared/network/targets.js';
import { assertReachable, classifyHost } from './addresses.js';
import { Blocked } from './blocked.js';

type WebTarget = TargetOf<'http' | 'mcp'>;

export interface Permit {
  /** The narrowest short rule that allows it. Absent for a target that only an action can name. */
  rule?: string;
  writes: boolean;
  /** Of the target or the registry. */
  name?: string;
  target?: WebTarget;
  registry?: RegistryName;
  /** It goes to the environment's own loopback. */
  isInside?: true;
}

export interface Mirror {
  name: RegistryName;
  url: URL;
  serves(url: URL): boolean;
}

const isWhole = (rule: NetworkRule): boolean => !rule.methods && !rule.path && mayWrite(rule);
const sharesPort = (a: URL, b: URL): boolean => hostOf(a) === hostOf(b) && portOf(a) === portOf(b);

/**
 * Decides what one process may send, and throws `Blocked` for the rest. A target or a mirror is
 * reached only by its name, so no host rule gets around its risk or its package rules.
 */
export class Rules {
  readonly #targets: { name: string; target: WebTarget; url: URL }[];
  private readonly readOnly: boolean;

  constructor(
    private readonly reach: NetworkAccess,
    targets: Targets,
    private readonly mirrors: Mirror[],
    isProbe = false,
    /** All of a browser's TLS is opened, since each of its writes must be seen. Its localhost is the environment's. */
    private readonly isBrowser = false,
  ) {
    this.readOnly = isProbe || reach.readOnly === true;
    this.#targets = Object.entries(targets).flatMap(([name, target]) =>
      'origin' in target ? { name, target, url: new URL(target.origin) } : [],
    );
  }

  judge(intent: Intent): Permit {
    const { url } = intent;
    const mirror = this.mirrors.find((one) => this.reach.registries[one.name] && one.serves(url));
    if (mirror && isReadMethod(intent.method) && !isWrite(intent)) {
      return { rule: mirror.name, name: mirror.name, registry: mirror.name, writes: false };
    }
    const permitFor = (name: string, target: HttpTarget): Permit => {
      const writes = isWrite(intent, target.reads);
      return { rule: writes ? name : `${name}:read`, writes, name, target };
    };
    const granted = this.reach.targets.filter(({ target }) => target.origin === url.origin);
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
    const permit = { rule: `${isPlainRead ? 'GET ' : ''}${hostRuleFor(url)}`, writes };
    const covering = this.#hostRulesFor(url);
    if (covering.some((rule) => this.#fits(rule, intent, writes))) return permit;
    throw this.#refusal(permit, covering);
  }

  /**
   * For a CONNECT, which may go on to carry TLS or plain HTTP. It gives a permit when the TLS can
   * stay closed, and nothing when each request inside has to be judged.
   */
  judgeConnection(secure: URL, plain: URL): Permit | undefined {
    const granted = this.reach.targets.filter(({ target }) => sharesPort(new URL(target.origin), secure));
    if (this.mirrors.some(({ name, url }) => this.reach.registries[name] && sharesPort(url, secure)))
      return undefined;
    if (granted.length > 0) {
      const closed = granted.find(
        (rule) => !rule.target.inspect && rule.target.origin === secure.origin && isWhole(rule),
      );
      if (!closed || this.readOnly || this.isBrowser || !this.#mayWriteTo(closed.target)) return undefined;
      return { rule: closed.place.name, name: closed.place.name, target: closed.target, writes: true };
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
    const staysClosed = !this.reach.audited && !this.readOnly && this.#hostRulesFor(secure).some(isWhole);
    return staysClosed && !this.isBrowser ? { rule, writes: true } : undefined;
  }

  #mayWriteTo({ onlyCapabilities }: HttpTarget): boolean {
    return !onlyCapabilities || this.reach.isCapability === true;
  }

  #assertPublic(url: URL): void {
    const host = hostOf(url);
    const mirrors = this.mirrors.filter((one) => sharesPort(one.url, url));
    const mirror = mirrors.find((one) => one.serves(url)) ?? mirrors[0];
    if (mirror && !this.reach.registries[mirror.name])
      throw new Blocked('not_allowed', { rule: mirror.name });
    if (mirror) {
      const detail = `${mirror.name} only fetches packages. For more, make the registry a target.`;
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
    if (this.reach.audited) return [{ place: { hosts: hostOf(url) } }];
    return this.reach.hosts.filter(({ place }) => coversOrigin(place, url));
  }

  #fits(rule: NetworkRule, intent: Intent, writes: boolean): boolean {
    return (
      (!writes || (mayWrite(rule) && !this.readOnly)) &&
      methodsOf(intent).every((method) => rule.methods?.includes(method) ?? true) &&
      (!rule.path || matchesPath(rule.path, intent.url.pathname))
    );
  }

  #refusal({ rule, writes }: Permit, near: NetworkRule[]): Blocked {
    if (writes && this.readOnly)
      return new Blocked('read_only', { detail: 'A probe, or a network that is readOnly, may only read.' });
    return new Blocked(writes && near.length > 0 && !near.some(mayWrite) ? 'read_only' : 'not_allowed', {
      rule,
    });
  }
}

function hostRuleFor(url: URL): string {
  return [80, 443].includes(portOf(url)) ? url.hostname : `${url.hostname}:${portOf(url)}`;
}
