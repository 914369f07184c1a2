import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { loadConfig } from '../config/config.js';
import { type Home, locateHome } from '../config/home.js';
import type { SandboxProvider } from '../sandboxes/provider.js';
import { createSandboxHost } from '../workers/sandbox-host.js';
import { startStack, stopStack } from './stack.js';
import type { StackStatus } from './status.js';

/**
 * A temporary stack for drills. It copies another home's sandbox settings, but not its data, targets or
 * secrets.
 */
export class TestStack {
  readonly home = locateHome(mkdtempSync(join(tmpdir(), 'writ-drill-')));

  async start(
    original: Home,
    extraConfig: object,
    progress: (message: string) => void,
  ): Promise<StackStatus> {
    // Copy the browser setting too, because the browser's folder is mounted in every sandbox.
    const {
      sandbox: resolved,
      browser: { program },
    } = loadConfig(original);
    // Drop the fields that describe how the Docker engine was found: writ.yaml does not accept them.
    const docker = { ...resolved.docker, followsContext: undefined, whyNoEngine: undefined };
    const { startTimeout, nodeTimeout } = resolved.kubernetes;
    const kubernetes = {
      ...resolved.kubernetes,
      startTimeout: `${startTimeout}ms`,
      nodeTimeout: `${nodeTimeout}ms`,
    };
    const sandbox = { ...resolved, docker, kubernetes };
    // Turn off the sweep (the periodic clean-up job). It would remove what a broken step left behind, and the
    // drill for that step would wrongly pass.
    const sweep = { every: '365d' };
    writeFileSync(this.home.config, JSON.stringify({ sandbox, browser: { program }, sweep, ...extraConfig }));
    return startStack(this.home, progress);
  }

  async sandboxes(): Promise<string[]> {
    return (await Promise.all((await this.#providers()).map((provider) => provider.list()))).flat();
  }

  /** Stops the stack and deletes its home, along with any sandboxes that a failed drill left. */
  async remove(): Promise<void> {
    await stopStack(this.home);
    for (const provider of await this.#providers())
      for (const id of await provider.list()) await provider.destroy(id);
    rmSync(this.home.root, { recursive: true, force: true });
  }

  #providers(): Promise<SandboxProvider[]> {
    return createSandboxHost(this.home, loadConfig(this.home), 'drill').providersInUse();
  }
}
