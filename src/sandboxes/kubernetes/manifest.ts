import type { KubernetesConfig } from '../../config/kubernetes.js';
import type { Budget } from '../../request/environment.js';
import { WRITABLE_PATHS } from '../../shared/fields.js';
import type { Manifest } from '../../shared/record.js';
import type { StartedPod } from './cluster.js';
import { CONTAINER } from './pod-spec.js';
import { containersOf } from './pod-status.js';

/** A pod has no limit on processes, and passing its limit on memory or disk would end it, so the agent enforces those. */
export const limitsOf = ({ cpu, memoryMb, pids, diskMb }: Budget, outputMb: number): Manifest['limits'] => ({
  // `manifestOf` corrects this from the pod's report.
  cpu: { value: cpu, enforcedBy: 'cgroup-v2' },
  memoryMb: { value: memoryMb, enforcedBy: 'watchdog' },
  pids: { value: pids, enforcedBy: 'watchdog' },
  diskMb: { value: diskMb, enforcedBy: 'watchdog' },
  outputMb: { value: outputMb, enforcedBy: 'watchdog' },
});

export function manifestOf(
  { pod, report }: StartedPod,
  { version, reference, limits }: { version: string; reference: string; limits: Manifest['limits'] },
  { isolation, runtimeClass }: KubernetesConfig,
): Manifest {
  const imageId = containersOf(pod).find(({ name }) => name === CONTAINER.sandbox)?.imageID;
  // Some runtimes put a scheme before the image's name or id.
  const pinned = imageId?.replace(/^[\w-]+:\/\//, '') || reference;
  return {
    provider: 'kubernetes',
    providerVersion: version,
    isolation,
    os: 'linux',
    architecture: report.architecture === 'x64' ? 'amd64' : report.architecture,
    kernel: report.kernel,
    image: { reference, digest: pinned.replace(/.*@/, ''), pinned, runtime: runtimeClass ?? 'default' },
    mounts: [{ path: '/', writable: false }, ...WRITABLE_PATHS.map((path) => ({ path, writable: true }))],
    network: 'none',
    sharesLimits: true,
    limits: { ...limits, cpu: { value: Math.min(limits.cpu.value, report.cpus), enforcedBy: report.cgroup } },
  };
}
