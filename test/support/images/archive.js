// An image is `{ name, config, layers }`: an OCI container configuration, and `{ path, digest }` for each layer's tar.

import { createHash } from 'node:crypto';
import {
  createReadStream,
  mkdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { mustRun, temporaryFolder } from '../processes.js';
import { cached } from './cache.js';

/** A cached layer, from the tar that `write` puts at the path that it is given. */
export async function layerFromTar(name, inputs, write) {
  const folder = await cached(name, inputs, async (draft) => {
    const [path, hash] = [join(draft, 'layer.tar'), createHash('sha256')];
    await write(path);
    await pipeline(createReadStream(path), hash);
    writeFileSync(join(draft, 'digest'), `sha256:${hash.digest('hex')}`);
  });
  return { path: join(folder, 'layer.tar'), digest: readFileSync(join(folder, 'digest'), 'utf8') };
}

/** A cached layer, from the files that `fill` puts in the folder that it is given. */
export const layerFromFiles = (name, inputs, fill) =>
  layerFromTar(name, inputs, async (path) => {
    const root = `${path}.root`;
    mkdirSync(root);
    await fill(root);
    await mustRun(['tar', '--numeric-owner', '--mode=a+rX', '-cf', path, '-C', root, '.']);
    rmSync(root, { recursive: true });
  });

/** Writes images to one tar in the format of `docker save`, which `docker load` and `ctr images import` both read. */
export async function saveImages(path, images) {
  const folder = temporaryFolder('images');
  const nameOf = ({ digest }) => `${digest.replace('sha256:', '')}.tar`;
  const layers = new Map(images.flatMap((image) => image.layers.map((layer) => [nameOf(layer), layer])));
  for (const [name, layer] of layers) symlinkSync(realpathSync(layer.path), join(folder, name));
  const manifest = images.map((image) => {
    const config = JSON.stringify({
      architecture: process.arch === 'x64' ? 'amd64' : process.arch,
      os: 'linux',
      config: image.config,
      rootfs: { type: 'layers', diff_ids: image.layers.map(({ digest }) => digest) },
      history: image.layers.map(() => ({})),
    });
    const configName = `${createHash('sha256').update(config).digest('hex')}.json`;
    writeFileSync(join(folder, configName), config);
    return { Config: configName, RepoTags: [image.name], Layers: image.layers.map(nameOf) };
  });
  writeFileSync(join(folder, 'manifest.json'), JSON.stringify(manifest));
  const names = ['manifest.json', ...new Set(manifest.map(({ Config }) => Config)), ...layers.keys()];
  await mustRun(['tar', '--dereference', '-cf', path, '-C', folder, ...names]);
  rmSync(folder, { recursive: true });
}

/** The image in an unpacked `docker save`. */
export function readSavedImage(folder) {
  const read = (name) => JSON.parse(readFileSync(join(folder, name), 'utf8'));
  const [{ Config, RepoTags, Layers }] = read('manifest.json');
  const { config, rootfs } = read(Config);
  const layers = Layers.map((name, index) => ({ path: join(folder, name), digest: rootfs.diff_ids[index] }));
  return { name: RepoTags[0], config, layers };
}
