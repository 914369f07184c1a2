// An image like Alpine's: BusyBox and curl, built from Debian's sources and linked against musl, and no glibc.

import { cpSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import which from 'which';
import { mustRun } from '../processes.js';
import { cached } from './cache.js';

const BUILD = fileURLToPath(new URL('./build-musl.sh', import.meta.url));
const LOADER = `/lib/ld-musl-${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}.so.1`;

/** Why nothing can be built against musl here, or undefined. */
export const muslObstacle = () =>
  which.sync('musl-gcc', { nothrow: true })
    ? undefined
    : "needs Debian's musl-tools: run `npm test` with sudo";

function addMusl(root) {
  mkdirSync(join(root, 'lib'), { recursive: true });
  cpSync(realpathSync(LOADER), join(root, LOADER));
}

/** The first call takes a few minutes, and keeps the programs in `.tools`. */
export async function addMuslTools(root) {
  const built = await cached('musl', [readFileSync(BUILD)], async (folder) => {
    await mustRun(['sh', BUILD], { cwd: folder, timeout: 1_800_000 });
    for (const name of readdirSync(folder))
      if (name !== 'bin') rmSync(join(folder, name), { recursive: true });
  });
  cpSync(join(built, 'bin'), join(root, 'bin'), { recursive: true, verbatimSymlinks: true });
  addMusl(root);
}

/** Adds musl and one C program, as /bin/NAME. */
export async function addMuslProgram(root, name, source) {
  mkdirSync(join(root, 'bin'), { recursive: true });
  writeFileSync(`${root}.c`, source);
  await mustRun(['musl-gcc', '-o', join(root, 'bin', name), `${root}.c`]);
  addMusl(root);
}
