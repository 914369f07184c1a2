import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { WritError } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';
import { type Offer, type Requirements, shortfallOf } from '../shared/placement.js';
import { formatBytes } from '../shared/text.js';
import type { SandboxDriver } from './driver.js';
import { freeBytesAt } from './host-disk.js';
import { SandboxProvider } from './provider.js';

export interface SandboxHostSettings {
  /** The host's id, which survives restarts and names the host's task queues. */
  id: string;
  /** By provider name. Each driver is loaded when it is first needed. */
  drivers: Record<string, () => Promise<SandboxDriver>>;
  /** The providers that may take new work, best first. */
  preference: string[];
  /** Holds one subfolder for each provider. */
  stateFolder: string;
  /** With less free disk space than this, `assertRoom` refuses new work. */
  reserveDiskMb: number;
}

/** One machine's sandbox providers. */
export class SandboxHost {
  readonly #loaded = new Map<string, Promise<SandboxProvider>>();

  constructor(readonly settings: SandboxHostSettings) {}

  provider(name: string): Promise<SandboxProvider> {
    const markInUse = (): void => void mkdirSync(this.#inUseMarkerOf(name), { recursive: true, mode: 0o700 });
    const provider =
      this.#loaded.get(name) ??
      this.settings.drivers[name]?.().then((driver) => new SandboxProvider(driver, markInUse));
    if (!provider)
      throw new WritError('state_incompatible', `This Writ has no provider "${name}". Upgrade Writ.`);
    this.#loaded.set(name, provider);
    return provider;
  }

  /** The providers that have ever created a sandbox here. The others are not loaded. */
  providersInUse(): Promise<SandboxProvider[]> {
    const used = Object.keys(this.settings.drivers).filter((name) => existsSync(this.#inUseMarkerOf(name)));
    return Promise.all(used.map((name) => this.provider(name)));
  }

  /** Closes the providers that have been loaded. */
  async close(): Promise<void> {
    await Promise.allSettled([...this.#loaded.values()].map(async (provider) => (await provider).close()));
  }

  /** This folder exists once a provider has created a sandbox. A driver may keep its records there. */
  #inUseMarkerOf(provider: string): string {
    return join(this.settings.stateFolder, provider, 'live');
  }

  /** Returns the first provider that meets all of the environment's requirements. There is no weaker fallback. */
  async choose(environment: NonNullable<Requirements['sandbox']>): Promise<string> {
    const reasons: string[] = [];
    for (const name of this.settings.preference) {
      const shortfall = shortfallOf(await this.#offerOf(name), environment);
      if (!shortfall) return name;
      reasons.push(`${name}: ${shortfall}`);
    }
    throw new WritError(
      'isolation_unavailable',
      `No provider here can give this environment. Ask for less, or run \`writ doctor\`.\n  ${reasons.join('\n  ')}`,
    );
  }

  /**
   * What each preferred provider can do on this machine: its isolation level and features, or its problem.
   */
  offers(): Promise<Offer[]> {
    return Promise.all(this.settings.preference.map((name) => this.#offerOf(name)));
  }

  async #offerOf(provider: string): Promise<Offer> {
    const loaded = await this.provider(provider);
    const { isolation, problems } = await loaded.diagnose();
    const problem = isolation
      ? undefined
      : problems.map(({ message, remedy }) => `${message}. ${remedy}`).join('; ');
    return { provider, isolation, features: loaded.features, problem };
  }

  get freeBytes(): number {
    return freeBytesAt(this.settings.stateFolder);
  }

  get isLowOnDisk(): boolean {
    return this.freeBytes < this.settings.reserveDiskMb * MiB;
  }

  /** Throws `host_disk_low` if the host's free disk space is below the reserve. */
  assertRoom(): void {
    if (!this.isLowOnDisk) return;
    throw new WritError(
      'host_disk_low',
      `The host has ${formatBytes(this.freeBytes)} free, which is below sandbox.reserveDiskMb. Free some space and send the request again.`,
    );
  }
}
