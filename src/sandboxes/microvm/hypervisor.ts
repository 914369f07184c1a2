import type { Duplex } from 'node:stream';
import type { Argv } from '../argv.js';
import type { BootFiles, DISKS, Machine } from './machine.js';

/** Where a hypervisor finds a VM's files, inside its jail. */
export type JailPaths = BootFiles &
  Record<(typeof DISKS)[number], string> & {
    /** The agent's port and the hypervisor's control channel are each a pair of FIFOs, `PATH.in` and `PATH.out`. */
    agent: string;
    control: string;
  };

/** The program that runs a VM. The jail, the disks, the agent and the limits do not depend on which it is. */
export interface Hypervisor {
  /** The name and version. */
  readonly version: string;
  /** Host folders that the program needs, besides the system's. */
  readonly folders: string[];
  /** How much memory the program needs besides the guest's. */
  overheadMb(machine: Machine): number;
  /**
   * The command line, which prints the guest's console and exits when the guest stops. With `isRestore`, the VM
   * carries on from the saved memory, which comes through a pipe on descriptor 4.
   */
  command(machine: Machine, paths: JailPaths, options: { isRestore: boolean }): Argv;
  /** Sends the VM's memory to a Unix socket, and leaves the VM paused with its disks flushed. */
  saveMemory(control: Duplex, socketPath: string): Promise<void>;
  /** Lets the VM run, if it is paused or being saved. */
  resume(control: Duplex): Promise<void>;
  /** Whether the VM is paused because the host's disk refused a write. */
  isWaitingForDisk(control: Duplex): Promise<boolean>;
}
