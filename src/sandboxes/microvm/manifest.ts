import { availableParallelism } from 'node:os';
import type { Budget } from '../../request/environment.js';
import { WRITABLE_PATHS } from '../../shared/fields.js';
import { guestFacts } from '../../shared/guest-facts.js';
import type { Manifest } from '../../shared/record.js';
import type { VmImage } from './images/store.js';
import type { VmHost } from './inspect-host.js';
import type { Machine } from './machine.js';

export function limitsOf({ cgroups }: VmHost, budget: Budget, outputMb: number): Manifest['limits'] {
  const cpu = Math.min(budget.cpu, availableParallelism());
  return {
    cpu: cgroups?.cpu
      ? { value: cpu, enforcedBy: `cgroup-v${cgroups.version}` }
      : { value: Math.ceil(cpu), enforcedBy: 'vm' },
    memoryMb: { value: budget.memoryMb, enforcedBy: 'vm' },
    pids: { value: budget.pids, enforcedBy: 'guest' },
    diskMb: { value: budget.diskMb, enforcedBy: 'filesystem' },
    outputMb: { value: outputMb, enforcedBy: 'watchdog' },
  };
}

export function manifestOf(
  { hypervisor, accel }: Machine,
  { digest, os, architecture, kernelVersion }: VmImage,
  reference: string,
  limits: Manifest['limits'],
): Manifest {
  return {
    provider: 'microvm',
    providerVersion: hypervisor,
    isolation: 'vm',
    os,
    architecture,
    kernel: kernelVersion,
    image: { reference, digest, pinned: digest, runtime: accel },
    mounts: ['/', ...WRITABLE_PATHS].map((path) => ({ path, writable: true })),
    network: 'none',
    sharesLimits: true,
    reportedByGuest: [...guestFacts],
    limits,
  };
}
