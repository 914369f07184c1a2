import { mkdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { type Build, type Bytes, type Program, run } from './programs.js';

export const EROFS_PROGRAMS: Program[] = ['bwrap', 'fakeroot', 'tar', 'mkfs.erofs'];

const PROGRAM_PATHS = ['/usr', '/bin', '/sbin', '/lib', '/lib64', '/etc/alternatives', '/etc/ld.so.cache'];

/** The filesystem is not compressed, since that would cost the guest CPU at every first read. */
const CONVERT = `tar --extract --same-permissions --same-owner --numeric-owner --directory root --file - &&
mkfs.erofs --quiet root.erofs root`;

/**
 * Turns a tar into an erofs filesystem at `file`. The tar is unpacked in a sandbox that can write to one new folder
 * only. fakeroot remembers the owners and modes, so this needs no privilege.
 */
export async function makeErofs({ scratch, signal }: Build, tar: Bytes, file: string): Promise<void> {
  const folder = join(scratch, 'erofs');
  mkdirSync(join(folder, 'root'), { recursive: true });
  await run(
    [
      'bwrap',
      ...['--unshare-all', '--unshare-user', '--cap-drop', 'ALL', '--die-with-parent'],
      ...PROGRAM_PATHS.flatMap((path) => ['--ro-bind-try', path, path]),
      ...['--dev', '/dev', '--bind', folder, '/build', '--chdir', '/build'],
      ...['fakeroot', 'sh', '-c', CONVERT],
    ],
    // In a user namespace a real chown fails with EINVAL, which fakeroot would pass on.
    { signal, input: tar, env: { FAKEROOTDONTTRYCHOWN: '1', LC_ALL: 'C.UTF-8' } },
  );
  renameSync(join(folder, 'root.erofs'), file);
}
