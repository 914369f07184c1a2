import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createSecureContext } from 'node:tls';
import { loadConfig } from '../config/config.js';
import { type Home, locateHome } from '../config/home.js';
import { Blocked } from '../egress/blocked.js';
import { Dialer } from '../egress/dialer.js';
import type { SandboxProvider } from '../sandboxes/provider.js';
import { createSandboxHost } from '../workers/sandbox-host.js';
import { startStack, stopStack } from './stack.js';
import type { StackStatus } from './status.js';

/** A throwaway stack with another home's sandbox settings, and none of its ledger, store, targets or secrets. */
export class TestStack {
  readonly home = locateHome(mkdtempSync(join(tmpdir(), 'writ-drill-')));

  async start(original: Home, more: object, progress: (message: string) => void): Promise<StackStatus> {
    // The browser's folder is shown to every sandbox.
    const {
      sandbox: resolved,
      browser: { program },
    } = loadConfig(original);
    // How the engine was found is not a setting, and writ.yaml would refuse it.
    const docker = { ...resolved.docker, followsContext: undefined, whyNoEngine: undefined };
    const sandbox = { ...resolved, docker };
    // A sweep would tidy up after a broken step, and its drill would pass.
    const sweep = { every: '365d' };
    writeFileSync(this.home.config, JSON.stringify({ sandbox, browser: { program }, sweep, ...more }));
    return startStack(this.home, progress);
  }

  async sandboxes(): Promise<string[]> {
    return (await Promise.all((await this.#providers()).map((provider) => provider.list()))).flat();
  }

  /** Also whatever a failed drill has left. */
  async remove(): Promise<void> {
    await stopStack(this.home);
    for (const provider of await this.#providers())
      for (const id of await provider.list()) await provider.destroy(id);
    rmSync(this.home.root, { recursive: true, force: true });
  }

  #providers(): Promise<SandboxProvider[]> {
    return createSandboxHost(this.home, loadConfig(this.home), 'twin').providersInUse();
  }
}

/** Why the proxy would refuse a target whose name has this address. It only locates, and so can dial nothing. */
export function refusalOf(host: string, address: string): Promise<string | undefined> {
  const dialer = new Dialer({
    ownPorts: [],
    resolve: async () => [address],
    trusted: createSecureContext,
    proxyHeaders: async () => ({}),
    track() {},
  });
  return dialer.locate(new URL(`http://${host}`), {}).then(
    () => undefined,
    (error) => (error instanceof Blocked ? error.reason : undefined),
  );
}
