import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import which from 'which';
import { dockerObstacle, startDockerDaemon } from '../docker-engine.js';
import { eventually, mustRun, ROOT, startServer } from '../processes.js';
import { saveImages } from './archive.js';
import { baseImage, debianFolder, MIRROR_ADDRESS, NODE_PREFIX } from './base.js';

const MIRROR_SERVER = fileURLToPath(new URL('mirror-server.js', import.meta.url));

/** Why the Dockerfile cannot be built here, or undefined. */
export function builderObstacle() {
  const hasTools = ['mmdebstrap', 'dpkg-scanpackages'].every((name) => which.sync(name, { nothrow: true }));
  if (hasTools && existsSync(NODE_PREFIX)) return dockerObstacle();
  return 'needs Debian and micromamba: run `sudo npm run setup -- --for-tests --for-images`';
}

/** A private engine with a bridge, which can build the Dockerfile with no network. It also has the given images. */
export async function startBuilder(images = []) {
  const base = await baseImage();
  const packages = join(await debianFolder(), 'packages');
  const npmCache = (await mustRun(['npm', 'config', 'get', 'cache'])).trim();
  const daemon = await startDockerDaemon([`--bip=${MIRROR_ADDRESS}/16`, `--dns=${MIRROR_ADDRESS}`]);
  const [log, archive] = [join(daemon.folder, 'mirror.log'), join(daemon.folder, 'images.tar')];
  const mirror = startServer(
    [
      ...[...daemon.inNetwork, process.execPath, MIRROR_SERVER],
      ...[MIRROR_ADDRESS, packages, npmCache, join(ROOT, 'package-lock.json')],
    ],
    log,
  );
  // With no variable of this machine's but PATH, a client knows of no other engine and of no proxy.
  const env = {
    PATH: process.env.PATH,
    HOME: daemon.folder,
    DOCKER_HOST: `unix://${daemon.socketPath}`,
    // BuildKit's client is a plugin that Debian does not package.
    DOCKER_BUILDKIT: '0',
  };
  const stop = async () => {
    await mirror.stop();
    await daemon.stop();
  };
  try {
    await saveImages(archive, [base, ...images]);
    await mustRun(['docker', 'load', '--input', archive], { env });
    rmSync(archive);
    await eventually('the package mirror', () => readFileSync(log, 'utf8').includes('Ready'));
  } catch (error) {
    await stop();
    throw error;
  }
  return { ...daemon, env, stop };
}
