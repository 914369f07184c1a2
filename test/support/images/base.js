// A stand-in for the Dockerfile's base image, and the packages that the Dockerfile installs on it.

import { cpSync, mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { mustRun, ROOT } from '../processes.js';
import { layerFromFiles, layerFromTar } from './archive.js';
import { cached } from './cache.js';

const SUITE = 'bookworm';
export const NODE_PREFIX = join(ROOT, '.tools/nodejs-22');
/** Where a build finds Debian's packages and npm's: the bridge, in the network namespace of the test's engine. */
export const MIRROR_ADDRESS = '172.17.0.1';

const dockerfile = () => readFileSync(join(ROOT, 'Dockerfile'), 'utf8');

/** The only step that needs a network: it fetches a minimal Debian, and the packages that the Dockerfile names. */
export function debianFolder() {
  const packages = dockerfile().match(/--no-install-recommends \\\s+(.+) \\/)[1];
  return cached('debian', [SUITE, packages], async (folder) => {
    const hooks = [
      'chroot "$1" useradd --uid 1000 --create-home --shell /bin/bash node',
      `APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install --yes --download-only --no-install-recommends ${packages}`,
      `mkdir '${folder}/packages' && mv "$1"/var/cache/apt/archives/*.deb '${folder}/packages'`,
    ];
    await mustRun(
      [
        ...['unshare', '--mount', 'mmdebstrap', '--variant=minbase', '--dpkgopt=force-unsafe-io'],
        ...hooks.map((hook) => `--customize-hook=${hook}`),
        ...[SUITE, join(folder, 'root.tar')],
      ],
      { timeout: 0 },
    );
    const cwd = join(folder, 'packages');
    writeFileSync(join(cwd, 'Packages'), await mustRun(['dpkg-scanpackages', '.'], { cwd }));
  });
}

function addNode(root) {
  const prefix = '/usr/local/lib/nodejs';
  for (const name of ['bin', 'lib'])
    cpSync(join(NODE_PREFIX, name), join(root, prefix, name), { recursive: true, verbatimSymlinks: true });
  for (const folder of ['usr/local/bin', 'etc/apt', 'root'])
    mkdirSync(join(root, folder), { recursive: true });
  for (const name of ['node', 'npm', 'npx'])
    symlinkSync(`${prefix}/bin/${name}`, join(root, 'usr/local/bin', name));
  writeFileSync(join(root, 'etc/apt/sources.list'), `deb [trusted=yes] http://${MIRROR_ADDRESS}/debian ./\n`);
  // Only root's, so that a sandbox has npm's defaults.
  writeFileSync(join(root, 'root/.npmrc'), `registry=http://${MIRROR_ADDRESS}/npm/\nupdate-notifier=false\n`);
}

/** Debian with Node and the user `node`, under the name that the Dockerfile starts from. */
export async function baseImage() {
  const debian = await debianFolder();
  const nodeVersion = await mustRun([join(NODE_PREFIX, 'bin/node'), '--version']);
  return {
    name: dockerfile().match(/^FROM (\S+)/)[1],
    config: { Env: ['PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin'], Cmd: ['node'] },
    layers: [
      await layerFromTar('debian-layer', [realpathSync(debian)], (path) =>
        cpSync(join(debian, 'root.tar'), path),
      ),
      await layerFromFiles('node', [nodeVersion, readFileSync(new URL(import.meta.url))], addNode),
    ],
  };
}
