import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { MicrovmConfig } from '../../config/microvm.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { Manifest } from '../../shared/record.js';

/** For the guest's kernel and the agent. The kernel's page tables grow with the memory, hence the share. */
const SYSTEM_MEMORY_MB = 160;
const SYSTEM_MEMORY_SHARE = 0.02;

/** A VM's hardware and read-only disks. Saved memory can be restored only on an equal machine. */
export interface Machine {
  /** The hypervisor's name and version. */
  hypervisor: string;
  accel: MicrovmConfig['accel'];
  /** With KVM, a hash of the host CPU's features, on which the guest's running programs may rely. */
  cpuFeatures?: string;
  /** The digest of the kernel and the root filesystem. */
  image: string;
  /** Names the disk with the agent. */
  runtime: string;
  cpus: number;
  memoryMb: number;
  /** The disk for the workload's files. */
  diskMb: number;
  /** The disk on which the agent keeps each process's input and output. */
  scratchMb: number;
}

export function cpuFeaturesFor(accel: Machine['accel']): string | undefined {
  if (accel !== 'kvm') return undefined;
  return sha256(String(/^flags.*/m.exec(readFileSync('/proc/cpuinfo', 'latin1')))).slice(0, 16);
}

export function hardwareFor(
  limits: Manifest['limits'],
): Pick<Machine, 'cpus' | `${'memory' | 'disk' | 'scratch'}Mb`> {
  const { cpu, memoryMb, diskMb, outputMb } = limits;
  return {
    cpus: Math.ceil(cpu.value),
    memoryMb: Math.ceil(memoryMb.value * (1 + SYSTEM_MEMORY_SHARE)) + SYSTEM_MEMORY_MB,
    diskMb: diskMb.value,
    scratchMb: diskMb.value + 2 * outputMb.value,
  };
}

/** The read-only files that a machine's `image` and `runtime` stand for. */
export type BootFiles = Record<'kernel' | 'initramfs' | 'root' | 'runtime', string>;

/** The writable disks. A VM's own folder has these files, and so does the folder of a saved VM. */
export const DISKS = ['disk', 'scratch'] as const;

/** The memory and device state in the folder of a saved VM. */
export const memoryFileIn = (saved: string): string => join(saved, 'memory');
