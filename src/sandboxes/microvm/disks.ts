import { closeSync, ftruncateSync, openSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { MiB } from '../../shared/limits.js';
import { imageSizeMb } from '../host-disk.js';
import { DISKS } from './machine.js';
import { runProgram } from './programs.js';

/** `-m 0` reserves no blocks for the root user. Lazy initialization keeps the file sparse. */
const FORMAT = ['mkfs.ext4', '-qF', '-m', '0', '-E', 'lazy_itable_init=1,lazy_journal_init=1'] as const;

/** Makes a sparse file with an empty filesystem that holds `sizeMb` of files. The file appears only when it is complete. */
async function format(path: string, sizeMb: number, options: string[]): Promise<void> {
  const draft = `${path}.draft`;
  const fd = openSync(draft, 'w', 0o600);
  try {
    ftruncateSync(fd, Math.ceil(imageSizeMb(sizeMb)) * MiB);
  } finally {
    closeSync(fd);
  }
  await runProgram([...FORMAT, ...options, draft]);
  renameSync(draft, path);
}

export const formatDisk = (folder: string, sizeMb: number): Promise<void> =>
  format(join(folder, 'disk'), sizeMb, ['-b', '4096', '-i', '8192', '-J', `size=${sizeMb < 256 ? 4 : 8}`]);

/** The scratch disk has no journal, because nothing on it outlives a boot. */
export const formatScratch = (folder: string, sizeMb: number): Promise<void> =>
  format(join(folder, 'scratch'), sizeMb, ['-N', '65536', '-O', '^has_journal,^resize_inode,sparse_super2']);

/** Copies both disks from one folder to another, without their holes. */
export const copyDisks = (from: string, to: string): Promise<void> =>
  runProgram(['cp', '--reflink=auto', '--sparse=auto', ...DISKS.map((name) => join(from, name)), to]);
