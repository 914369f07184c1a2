import { WritError } from '../../shared/errors.js';
import type { Reach } from '../../shared/network/reach.js';
import type { Identity } from '../../shared/record.js';
import { secretsNamedIn } from '../../shared/secrets/template.js';
import { type Secrets, valueAmong } from '../../stores/secrets.js';
import type { Network, NetworkOrder, Networks } from './networks.js';
import { Mirrors } from './packages/mirrors.js';
import type { EgressSettings } from './settings.js';

/** The one way out of this host's sandboxes. The proxy's code is loaded when it is first needed. */
export class Egress {
  readonly #mirrors: Mirrors;
  #networks?: Promise<Networks>;

  constructor(
    readonly settings: EgressSettings,
    private readonly secrets: Secrets,
  ) {
    this.#mirrors = new Mirrors(settings.registries);
  }

  /** Refuses a request whose network could only fail for want of a secret or a mirror. */
  async assertUsable(reach: Reach, identity: Identity): Promise<void> {
    const { registries, minted, proxy } = this.settings;
    const wanted = reach.audited ? [] : (Object.keys(reach.registries) as (keyof typeof registries)[]);
    for (const name of wanted) {
      if ((await this.#mirrors.addressOf(name)) ?? (await this.#mirrors.askAgain(name))) continue;
      throw new WritError(
        'feature_unavailable',
        `This host's own client names no ${name} registry. Set packages.${name}.mirror in writ.yaml.`,
      );
    }
    const named = secretsNamedIn([
      reach.targets.map(({ target }) => [target.headers, target.basic]),
      wanted.map((name) => registries[name]),
      proxy,
    ]).flatMap((name) => (Object.hasOwn(minted, name) ? secretsNamedIn(minted[name]) : name));
    if (named.length === 0) return;
    const visible = await this.secrets.visibleTo(identity);
    for (const name of named) valueAmong(visible, name);
  }

  async open(order: NetworkOrder): Promise<Network> {
    this.#networks ??= import('./networks.js')
      .then(({ Networks }) => Networks.create(this.settings, this.secrets))
      .catch((error) => {
        this.#networks = undefined;
        throw error;
      });
    const [networks, mirrors] = await Promise.all([this.#networks, this.#mirrors.all()]);
    return networks.open(order, mirrors);
  }
}
