import type { MicrovmConfig } from '../../config/microvm.js';
import { oneLine } from '../../shared/text.js';
import type { Diagnosis, Problem } from '../diagnosis.js';
import type { VmHost } from './inspect-host.js';

const NO_CGROUP: Problem = {
  severity: 'warning',
  message: 'no cgroup can be made here: a VM is held only by its own memory and number of CPUs',
  remedy: 'On cgroup v2 with systemd, run `writ up` in a login session of your own; on v1, run Writ as root',
};

const EMULATED: Problem = {
  severity: 'warning',
  message: "software emulation is slow, and QEMU's makers do not count it as a security boundary",
  remedy: 'Outside tests, remove sandbox.microvm.accel from writ.yaml',
};

export function diagnosisOf(host: VmHost | Problem, { accel }: MicrovmConfig): Diagnosis {
  if ('severity' in host) return { details: [], problems: [host] };
  return {
    isolation: 'vm',
    details: [`${host.hypervisor.version} with ${accel}`],
    problems: [...(accel === 'tcg' ? [EMULATED] : []), ...(host.cgroups ? [] : [NO_CGROUP])],
  };
}

/** The last lines of a stopped VM's console before any kernel panic, whose trace says little. */
export function failureIn(console: string): string | undefined {
  const [before = ''] = console.split(/^.*Kernel panic/m);
  return oneLine(before.trim().split('\n').slice(-3).join('; '), 400) || undefined;
}

/** What to tell the processes that were running when a VM stopped by itself. It quotes nothing that the guest printed. */
export const stopCauseOf = (console: string): string =>
  /Kernel panic/.test(console)
    ? 'Its VM stopped, because its kernel panicked or its agent died.'
    : 'Its VM stopped, as in a reboot.';
