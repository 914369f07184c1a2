// Copies this machine's programs into the root folder of an image.

import { cpSync, mkdirSync, realpathSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import which from 'which';
import { mustRun } from '../processes.js';

export async function addBusybox(root) {
  mkdirSync(join(root, 'bin'));
  cpSync(realpathSync(which.sync('busybox')), join(root, 'bin/busybox'));
  const applets = (await mustRun(['busybox', '--list'])).split('\n');
  for (const applet of applets.filter((name) => name && name !== 'busybox'))
    symlinkSync('busybox', join(root, 'bin', applet));
}

export async function addLibraries(root, programs) {
  for (const library of new Set((await mustRun(['ldd', ...programs])).match(/\/\S+(?= \(0x)/g))) {
    mkdirSync(join(root, dirname(library)), { recursive: true });
    cpSync(realpathSync(library), join(root, library));
  }
}

export async function addProgram(root, program) {
  await addLibraries(root, [program]);
  cpSync(realpathSync(program), join(root, 'bin', basename(program)));
}
