import { accessSync, constants } from 'node:fs';
import which from 'which';
import type { MicrovmConfig } from '../../config/microvm.js';
import { hasErrno } from '../../shared/errors.js';
import { type Cgroup, findCgroupParent } from '../cgroups.js';
import { blocker, type Problem } from '../diagnosis.js';
import { UTILITIES } from '../host-paths.js';
import { installLine } from '../install-hint.js';
import type { Hypervisor } from './hypervisor.js';
import { findImage } from './images/store.js';
import { QEMU_PROGRAM, Qemu } from './qemu.js';

export const KVM_DEVICE = '/dev/kvm';

/** The programs that the provider runs, and their Debian packages. */
const PACKAGES = {
  [QEMU_PROGRAM]: 'qemu-system-x86',
  bwrap: 'bubblewrap',
  setpriv: 'util-linux',
  'mkfs.ext4': 'e2fsprogs',
  'mkfs.erofs': 'erofs-utils',
};

/** What this machine has for running VMs. */
export interface VmHost {
  hypervisor: Hypervisor;
  bwrap: string;
  /** The unprivileged uid that the hypervisor runs as. Set only when Writ is root. */
  owner?: number;
  cgroups?: Cgroup;
}

/** Says why this user cannot use KVM, without opening the device. */
export function kvmProblem(device = KVM_DEVICE): Problem | undefined {
  try {
    accessSync(device, constants.R_OK | constants.W_OK);
    return undefined;
  } catch (error) {
    return hasErrno(error, 'ENOENT')
      ? blocker(
          `this machine has no ${device}, and a microVM needs KVM`,
          'Turn on virtualization in the firmware. On a cloud machine, choose a type with nested virtualization',
        )
      : blocker(`this user may not open ${device}`, 'sudo usermod -aG kvm "$USER", and log in again');
  }
}

export async function inspectHost({
  accel,
  folder,
  image,
  hostUid,
}: MicrovmConfig): Promise<VmHost | Problem> {
  if (process.platform !== 'linux' || process.arch !== 'x64')
    return blocker('microVMs need Linux on x86-64', 'Use another provider');
  if (!findImage(folder, image))
    return blocker(`the microVM image "${image}" has not been built`, 'writ image build');
  // Only QEMU and bubblewrap are run by their full paths. Scripts look for the others in the system's folders.
  const find = (program: string): string | null => {
    const path = [QEMU_PROGRAM, 'bwrap'].includes(program) ? `${UTILITIES}:${process.env.PATH}` : UTILITIES;
    return which.sync(program, { nothrow: true, path });
  };
  const missing = Object.entries(PACKAGES).filter(([program]) => !find(program));
  if (missing.length > 0)
    return blocker(
      `microVMs need ${missing.map(([program]) => program).join(', ')}`,
      installLine(missing.map(([, name]) => name)),
    );
  return (
    (accel === 'kvm' && kvmProblem()) || {
      hypervisor: await Qemu.at(String(find(QEMU_PROGRAM))),
      bwrap: String(find('bwrap')),
      owner: process.getuid?.() === 0 ? hostUid : undefined,
      cgroups: findCgroupParent(),
    }
  );
}
