import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { IMAGE_FOLDER } from '../microvm.js';
import { mustRun } from '../processes.js';

const KERNELS = join(IMAGE_FOLDER, 'kernels');

/** Why no image can be built here without a download, or undefined. */
export const imageBuildObstacle = () =>
  existsSync(KERNELS)
    ? undefined
    : "needs the microVM's kernel: run `npm run setup -- --for-tests` on Debian";

/** Gives a folder of images the kernel that setup downloaded, so that a build from an archive needs no mirror. */
export async function lendKernel(folder) {
  mkdirSync(folder, { recursive: true });
  await mustRun(['cp', '-r', KERNELS, folder]);
}
