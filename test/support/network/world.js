import { randomBytes } from 'node:crypto';
import { chmodSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach } from 'vitest';
import { temporaryFolder } from '../processes.js';
import { shell } from '../stack.js';
import { startCompanyProxy } from './company-proxy.js';
import { startNameServer } from './name-server.js';
import { makeCertificates, startSite } from './sites.js';

const NAMES = ['shop.test', 'git.test', 'docs.example.test', 'cdn.example.test', 'other.test'];
const PROXY_LOGIN = 'writ:company-password';

/** Has characters that each encoding changes. */
export const newSecret = () => `k${randomBytes(12).toString('hex')}/+ &"=z`;

/** How writ.yaml names a secret. */
export const secretNamed = (name) => `\${secret:${name}}`;

/** A shell request that may reach what these rules allow. */
export const allowing = (allow, command, more = {}) =>
  shell(command, { ...more, environment: { ...more.environment, network: { mode: 'allowlist', allow } } });

/**
 * All that a stack's proxy can reach, on loopback. Names are asked of a stand-in, which knows none
 * that is public, so "public" hosts go to the company proxy and from there to `plain` and `secure`.
 * `extend` adds servers, which are stopped with the rest.
 */
export function useWorld(extend = () => {}) {
  const world = { routes: {} };
  beforeAll(async () => {
    world.folder = temporaryFolder('world');
    const { routes, folder } = world;
    // A stack may be another user's.
    chmodSync(folder, 0o755);
    world.tls = makeCertificates(folder, NAMES);
    world.plain = await startSite({ routes });
    world.secure = await startSite({ routes, tls: world.tls });
    world.names = await startNameServer(['inside.example.test', 'intranet.test']);
    world.company = await startCompanyProxy({
      login: PROXY_LOGIN,
      plainPort: world.plain.port,
      securePort: world.secure.port,
    });
    symlinkSync(world.tls.caFile, join(folder, 'bundle.pem'));
    await extend(world);
  });
  beforeEach(() => {
    for (const part of Object.values(world)) for (const list of [part.seen, part.asked]) list?.splice(0);
  });
  afterAll(async () => {
    for (const part of Object.values(world)) await part.stop?.();
    rmSync(world.folder, { recursive: true, force: true });
  });

  /** Options for a stack that lives in this world. */
  const stackOptions = ({ targets, egress, packages, ...config } = {}) => {
    const [user, password] = PROXY_LOGIN.split(':');
    const nowhere = { mirror: 'http://mirror.test/' };
    return {
      env: { SSL_CERT_FILE: join(world.folder, 'bundle.pem') },
      config: {
        targets,
        egress: {
          dns: [world.names.address],
          proxy: { url: `http://${world.company.address}`, basic: { user, password } },
          ...egress,
        },
        packages: { npm: nowhere, pypi: nowhere, ...packages },
        ...config,
      },
    };
  };
  return Object.assign(world, { stackOptions });
}
