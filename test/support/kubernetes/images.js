import { createHash } from 'node:crypto';
import { createReadStream, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { mustRun } from '../processes.js';

const ARCHITECTURES = { x64: 'amd64', arm64: 'arm64' };

/**
 * Writes a one-layer image to `file`, as `docker save` would. `fill` puts the image's files in an empty folder, and
 * `config` holds its Entrypoint, Env and the like.
 */
export async function writeImage(file, name, fill, config = {}) {
  const at = (path) => join(`${file}.parts`, path);
  mkdirSync(at('root'), { recursive: true });
  await fill(at('root'));
  await mustRun(['tar', '-cf', at('layer.tar'), '-C', at('root'), '.']);
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(at('layer.tar'), { highWaterMark: 1 << 20 })) hash.update(chunk);
  const rootfs = { type: 'layers', diff_ids: [`sha256:${hash.digest('hex')}`] };
  writeFileSync(
    at('config.json'),
    JSON.stringify({ architecture: ARCHITECTURES[process.arch], os: 'linux', config, rootfs }),
  );
  writeFileSync(
    at('manifest.json'),
    JSON.stringify([{ Config: 'config.json', RepoTags: [name], Layers: ['layer.tar'] }]),
  );
  await mustRun(['tar', '-cf', file, '-C', at('.'), 'manifest.json', 'config.json', 'layer.tar']);
  rmSync(at('.'), { recursive: true });
}
