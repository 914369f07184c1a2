import type { Destination } from '../channels/define-action.js';
import type { RequestNeeds } from '../request/needs.js';
import { serverAccessOf } from '../request/network-access.js';
import type { ProcessSetup } from '../sandboxes/process-spec.js';
import { WritError } from '../shared/errors.js';
import type { RegistryName } from '../shared/network/targets.js';
import type { Identity } from '../shared/record.js';
import { secretsNamedIn } from '../shared/secrets/template.js';
import { requireSecretValue, type Secrets } from '../stores/secrets.js';
import { TargetLogins } from '../stores/target-logins.js';
import type { EgressClient } from './egress-client.js';
import type { EgressOptions, Network, NetworkOptions, Networks } from './networks.js';
import type { LoginFlow } from './oauth/login-flow.js';
import { requireUsable, takesLogin } from './oauth/login-target.js';
import { Mirrors } from './packages/mirrors.js';
import type { EgressSettings } from './settings.js';

/** The entry point to all outbound traffic, for sandboxes and channels. The proxy's code is loaded on first use. */
export class Egress {
  readonly #mirrors: Mirrors;
  #networks?: Promise<Networks>;

  constructor(
    readonly settings: EgressSettings,
    private readonly secrets: Secrets,
  ) {
    this.#mirrors = new Mirrors(settings.registries);
  }

  /** Throws if the request's network access needs a secret, a login or a package mirror that is missing. */
  async assertUsable(needs: RequestNeeds, identity: Identity): Promise<void> {
    const { destinations } = needs;
    const networkAccesses = [
      ...needs.networkAccesses,
      ...destinations.flatMap((destination) => serverAccessOf(destination, this.settings.targets) ?? []),
    ];
    if (networkAccesses.length + destinations.length === 0) return;
    const { registries, minted, proxy } = this.settings;
    const requested = networkAccesses.flatMap((access) =>
      access.audited ? [] : (Object.keys(access.registries) as RegistryName[]),
    );
    for (const name of requested) {
      if (name === 'apt') continue;
      if ((await this.#mirrors.addressOf(name)) ?? (await this.#mirrors.refresh(name))) continue;
      throw new WritError(
        'feature_unavailable',
        `This host has no ${name === 'npm' ? 'npm' : 'pip'} that names a registry. Set packages.${name}.mirror in writ.yaml to the address of one, and run \`writ up\`.`,
      );
    }
    const reached = [
      ...networkAccesses.flatMap((access) =>
        access.targets.map(({ place: { name }, target }) => ({ name, target })),
      ),
      ...destinations,
    ];
    for (const { name, target } of reached) {
      if (!name || !takesLogin(target) || !target.oauth) continue;
      const { owner, login } = await new TargetLogins(this.secrets).visibleTo(identity, name);
      requireUsable(owner, target, login);
    }
    const secretNames = secretsNamedIn([
      reached.map(({ target }) => target),
      requested.map((name) => registries[name]),
      proxy,
    ]).flatMap((name) => (Object.hasOwn(minted, name) ? secretsNamedIn(minted[name]) : name));
    if (secretNames.length === 0) return;
    const visible = await this.secrets.visibleTo(identity);
    for (const name of secretNames) requireSecretValue(visible, name);
  }

  /** Starts the proxy for one process in a sandbox. */
  async open(options: NetworkOptions): Promise<Network> {
    const [networks, mirrors] = await Promise.all([this.#load(), this.#mirrors.all()]);
    return networks.open(options, mirrors);
  }

  /** The variables and files with which a process trusts the proxy's certificates. */
  async trustSetup(): Promise<ProcessSetup> {
    return (await this.#load()).trustSetup();
  }

  /** Opens a client for the requests that Writ sends itself, such as those of an `http` action. */
  async openEgressClient(options: EgressOptions, destination: Destination): Promise<EgressClient> {
    // Look up the package mirrors only if a rule allows public hosts. The rules then need the mirrors'
    // addresses, to keep a request from fetching there directly and bypassing the package rules.
    const mirrors =
      options.access.audited || options.access.hosts.length > 0 ? await this.#mirrors.all() : [];
    return (await this.#load()).openEgressClient(options, destination, mirrors);
  }

  /** Logs in to targets, and out. The code for that is loaded on first use. */
  async loginFlow(): Promise<LoginFlow> {
    const [{ LoginFlow }, networks] = await Promise.all([import('./oauth/login-flow.js'), this.#load()]);
    return new LoginFlow(networks.loginDependencies);
  }

  #load(): Promise<Networks> {
    this.#networks ??= import('./networks.js')
      .then(({ Networks }) => Networks.create(this.settings, this.secrets))
      .catch((error) => {
        this.#networks = undefined;
        throw error;
      });
    return this.#networks;
  }
}
