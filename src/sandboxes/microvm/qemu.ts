import { execFile } from 'node:child_process';
import { readFileSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Duplex } from 'node:stream';
import { promisify } from 'node:util';
import { poll } from '../../shared/poll.js';
import { type Argv, joinArgv } from '../argv.js';
import type { Hypervisor, JailPaths } from './hypervisor.js';
import type { Machine } from './machine.js';
import { Qmp } from './qmp.js';

export const QEMU_PROGRAM = 'qemu-system-x86_64';
const INSTALLED_FOLDERS = ['bin', 'lib', 'lib64', 'libexec', 'share/qemu'];
const OVERHEAD_MB = 128;
/** The cache of translated code, under emulation. */
const TRANSLATION_CACHE_MB = 256;
const SECCOMP = 'on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny';
/** With no limit on speed or downtime, QEMU pauses the VM at once, and writes each page once. */
const SAVE_AT_ONCE = { 'max-bandwidth': 2 ** 40, 'downtime-limit': 2_000_000 };

/** The rate of the CPU's timestamp counter. On x86, Linux shows twice that rate, in MHz, as `bogomips`. */
const timestampKhz = (): number =>
  Math.round(500 * Number(/^bogomips\s*: (\S+)/m.exec(readFileSync('/proc/cpuinfo', 'latin1'))?.[1]));

function kernelArguments({ accel }: Machine): string {
  // A panic reboots the guest at once, which makes QEMU exit.
  const always = 'console=ttyS0 quiet panic=-1 reboot=t pci=off i8042.noaux i8042.nokbd random.trust_cpu=on';
  if (accel === 'kvm') return always;
  // An emulated guest is too slow to measure its own clock, which counts at the host's rate.
  return `${always} tsc_early_khz=${timestampKhz()} tsc=reliable no_timer_check mitigations=off`;
}

const disk = (name: string, path: string, option: string): string[] => [
  ...['-drive', `id=${name},file=${path},format=raw,if=none,${option}`],
  ...['-device', `virtio-blk-device,drive=${name},serial=${name}`],
];

/** QEMU's `microvm` machine, which has no PCI bus and only the devices named here. */
export class Qemu implements Hypervisor {
  readonly folders: string[];

  private constructor(
    private readonly program: string,
    readonly version: string,
  ) {
    // Not the whole prefix, which may be a folder such as ~/.local that also holds Writ's home.
    this.folders = INSTALLED_FOLDERS.map((name) => join(dirname(program), '..', name));
  }

  static async at(program: string): Promise<Qemu> {
    const { stdout } = await promisify(execFile)(program, ['--version']);
    return new Qemu(realpathSync(program), `QEMU ${/\d+\.\d+/.exec(stdout)}`);
  }

  overheadMb({ accel }: Machine): number {
    return OVERHEAD_MB + (accel === 'tcg' ? TRANSLATION_CACHE_MB : 0);
  }

  command(machine: Machine, paths: JailPaths, { isRestore }: { isRestore: boolean }): Argv {
    return joinArgv(
      [this.program, '-machine', 'microvm,rtc=on', '-nodefaults', '-no-user-config', '-no-reboot'],
      ['-display', 'none', '-nic', 'none', '-sandbox', SECCOMP],
      machine.accel === 'kvm'
        ? ['-accel', 'kvm', '-cpu', 'host,vmx=off,svm=off']
        : ['-accel', `tcg,tb-size=${TRANSLATION_CACHE_MB}`, '-cpu', 'max,la57=off'],
      ['-smp', String(machine.cpus), '-m', String(machine.memoryMb)],
      ['-kernel', paths.kernel, '-initrd', paths.initramfs, '-append', kernelArguments(machine)],
      ['-chardev', 'stdio,id=console,signal=off', '-serial', 'chardev:console'],
      disk('root', paths.root, 'readonly=on'),
      disk('runtime', paths.runtime, 'readonly=on'),
      // If the host's disk is full, QEMU pauses the VM, so that no accepted write is lost unnoticed.
      disk('disk', paths.disk, 'discard=unmap,werror=enospc'),
      disk('scratch', paths.scratch, 'discard=unmap,werror=enospc'),
      ['-chardev', `pipe,id=agent,path=${paths.agent}`, '-device', 'virtio-serial-device,max_ports=2'],
      ['-device', 'virtserialport,chardev=agent,nr=1'],
      ['-chardev', `pipe,id=control,path=${paths.control}`, '-mon', 'chardev=control,mode=control'],
      isRestore ? ['-incoming', 'fd:4'] : [],
    );
  }

  async saveMemory(control: Duplex, socketPath: string): Promise<void> {
    const qmp = await Qmp.over(control);
    await qmp.call('migrate-set-parameters', SAVE_AT_ONCE);
    await qmp.call('migrate', { uri: `unix:${socketPath}` });
    await poll(async () => {
      const { status, 'error-desc': cause } = await qmp.call('query-migrate');
      if (status === 'failed' || status === 'cancelled')
        throw new Error(`QEMU could not save the VM: ${cause}`);
      return status === 'completed';
    });
  }

  async resume(control: Duplex): Promise<void> {
    const qmp = await Qmp.over(control);
    await qmp.call('migrate_cancel');
    await poll(async () => (await qmp.call('query-status')).status !== 'finish-migrate');
    await qmp.call('cont');
  }

  async isWaitingForDisk(control: Duplex): Promise<boolean> {
    return (await (await Qmp.over(control)).call('query-status')).status === 'io-error';
  }
}
