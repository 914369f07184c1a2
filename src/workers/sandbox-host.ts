import { existsSync, realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import type { Config } from '../config/config.js';
import { type Home, installationOf } from '../config/home.js';
import { SandboxHost } from '../sandboxes/sandbox-host.js';

/** This machine's providers, as configured. A new provider is one more entry here. */
export function createSandboxHost(
  home: Home,
  { sandbox, browser, artifacts, secrets, audit, temporal }: Config,
  id: string,
): SandboxHost {
  const { maxOutputMb, reserveDiskMb, provider } = sandbox;
  const common = (name: string): { stateFolder: string; maxOutputMb: number } => ({
    stateFolder: join(home.sandboxes, name),
    maxOutputMb,
  });
  const automatic = process.platform === 'linux' ? ['bubblewrap', 'docker', 'microvm'] : ['docker'];
  return new SandboxHost({
    id,
    stateFolder: home.sandboxes,
    reserveDiskMb,
    preference: provider === 'auto' ? automatic : [provider],
    drivers: {
      async bubblewrap() {
        const { BubblewrapDriver } = await import('../sandboxes/bubblewrap/driver.js');
        const keyFolders = new Set([secrets, audit, temporal].map(({ keyFile }) => dirname(keyFile)));
        const hide = [home.root, homedir(), artifacts.folder ?? home.artifacts, ...keyFolders];
        // Chromium needs the other files in its folder.
        const installed =
          browser.program && existsSync(browser.program) ? [dirname(realpathSync(browser.program))] : [];
        const expose = [...sandbox.bubblewrap.expose, ...installed];
        return new BubblewrapDriver({ ...common('bubblewrap'), ...sandbox.bubblewrap, expose, hide });
      },
      async docker() {
        const { PinnedDockerDriver } = await import('../sandboxes/docker/pinned-driver.js');
        return new PinnedDockerDriver({ ...common('docker'), ...sandbox.docker });
      },
      async kubernetes() {
        const { KubernetesDriver } = await import('../sandboxes/kubernetes/driver.js');
        // Pods are labelled with the home's own id, also when `writ drill` opens the host under another.
        const hostId = (): string => installationOf(home).id;
        return new KubernetesDriver({ ...common('kubernetes'), ...sandbox.kubernetes, hostId });
      },
      async microvm() {
        const { MicrovmDriver } = await import('../sandboxes/microvm/driver.js');
        return new MicrovmDriver({ ...common('microvm'), ...sandbox.microvm });
      },
    },
  });
}
