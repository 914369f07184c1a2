// Images that only some tests need, and that are therefore imported when a test first asks.

import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { finish, IMAGE, IMAGE_CONTENTS } from '../docker-engine.js';
import { mustRun, temporaryFolder } from '../processes.js';
import { addMuslTools } from './musl.js';

export const MUSL_IMAGE = 'writ-test/musl:1';
/** Like a distroless image: Node, Python, git and curl, with no shell and none of a shell's utilities. */
export const NO_SHELL_IMAGE = 'writ-test/no-shell:1';

const VARIANT_CONTENTS = {
  [MUSL_IMAGE]: addMuslTools,
  async [NO_SHELL_IMAGE](root) {
    await IMAGE_CONTENTS[IMAGE](root);
    await mustRun(['find', root, '(', '-lname', 'busybox', '-o', '-lname', '/bin/env', ')', '-delete']);
    for (const name of ['busybox', 'bash']) rmSync(join(root, 'bin', name));
  },
};

/** Imports an image, unless the engine has it. `fill` writes its files, and `changes` is a Dockerfile line. */
export async function ensureImage(docker, name, fill = VARIANT_CONTENTS[name], changes) {
  if ((await docker.listImages({ filters: { reference: [name] } })).length > 0) return;
  const folder = temporaryFolder('image');
  try {
    const root = join(folder, 'root');
    mkdirSync(root);
    await fill(root);
    await mustRun(['tar', '-cf', `${root}.tar`, '-C', root, '.']);
    const [repo, tag] = name.split(':');
    await finish(docker, await docker.importImage(`${root}.tar`, { repo, tag, ...(changes && { changes }) }));
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
