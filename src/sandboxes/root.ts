import { RUNTIME_FOLDER } from '../guest/protocol/messages.js';
import { WRITABLE_PATHS } from '../shared/fields.js';
import type { Sandbox } from './provider.js';

// Scripts for a provider with the feature `root`, where a workload can replace the agent and every one of its utilities.

export const hasRoot = ({ provider }: Sandbox): boolean => provider.features.includes('root');

/** Takes root away from later processes: no setuid program works, `sudo` included, and no device file outside /dev. */
export const DROP_ROOT = `for path in / ${WRITABLE_PATHS.join(' ')}; do
  mount -o remount,bind,nosuid,nodev $path $path || exit
done`;

/**
 * Unpacks a tar that another sandbox's root may have forged, into the folder `$1`. tar runs as root, so it is shown nothing
 * but that folder and itself.
 */
export const UNPACK_CONFINED = `unshare -m sh -ec '
  mount -t tmpfs tmpfs /run
  mkdir /run/files /run${RUNTIME_FOLDER}
  mount --bind "$1" /run/files
  mount --bind ${RUNTIME_FOLDER} /run${RUNTIME_FOLDER}
  exec chroot /run ${RUNTIME_FOLDER}/bin/tar -x -o -p -f - -C /files' sh "$PWD"`;
