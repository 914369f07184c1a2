import { cpSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { mustRun, ROOT, run } from '../processes.js';
import { layerFromFiles, readSavedImage } from './archive.js';
import { baseImage } from './base.js';
import { startBuilder } from './builder.js';
import { cached } from './cache.js';

const NAME = 'writ:test';
/** A change to one of these builds the Dockerfile again, which takes minutes. */
const BUILD_INPUTS = ['Dockerfile', '.dockerignore', 'package-lock.json'];
const OWN_FOLDERS = ['dist', 'examples'];

const read = (path) => readFileSync(join(ROOT, path));

async function buildDockerfile(folder) {
  const builder = await startBuilder();
  try {
    const options = { env: builder.env, timeout: 0 };
    const { code, stdout, stderr } = await run(['docker', 'build', '--tag', NAME, ROOT], options);
    if (code !== 0) throw new Error(`The Dockerfile does not build:\n${stdout}${stderr}`);
    await mustRun(
      ['bash', '-o', 'pipefail', '-c', 'docker save "$0" | tar -x -C "$1"', NAME, folder],
      options,
    );
  } finally {
    await builder.stop();
  }
}

/** This checkout's built files, in place of those that the Dockerfile built. */
function checkoutLayer() {
  const files = OWN_FOLDERS.flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true }).map((name) => join(folder, name)),
  ).filter((path) => statSync(join(ROOT, path)).isFile());
  const inputs = ['package.json', ...files.sort()].flatMap((path) => [path, read(path)]);
  return layerFromFiles('checkout', inputs, (root) => {
    for (const path of ['package.json', ...OWN_FOLDERS])
      cpSync(join(ROOT, path), join(root, 'opt/writ', path), { recursive: true });
    // This marker hides the folder's files in the layers below.
    for (const folder of OWN_FOLDERS) writeFileSync(join(root, 'opt/writ', folder, '.wh..wh..opq'), '');
  });
}

/** The Dockerfile's image, built on a stand-in for its base. After a change to dist/, only its last layer is made again. */
export async function writImage() {
  const inputs = [...BUILD_INPUTS.map(read), ...(await baseImage()).layers.map(({ digest }) => digest)];
  const image = readSavedImage(await cached('writ', inputs, buildDockerfile));
  return { ...image, layers: [...image.layers, await checkoutLayer()] };
}
