import type { KubernetesConfig } from '../../config/kubernetes.js';
import { messageOf } from '../../shared/errors.js';
import { newAgentKey, variablesFor } from '../agent/variables.js';
import { blocker, type Diagnosis, type Problem } from '../diagnosis.js';
import { type Cluster, NotIsolated } from './cluster.js';
import { SANDBOX_ROLE } from './labels.js';
import { limitsOf } from './manifest.js';
import { AGENT_PORT, podNameFor } from './pod-spec.js';
import { deletePod } from './pods.js';

const NODE_ACCESS: Problem = {
  severity: 'warning',
  message:
    "sandbox.kubernetes.acceptNodeAccess is set, so a sandbox may be able to reach its node's services",
  remedy: 'Block traffic from pods to their node, and remove the setting',
};

/** What a cluster offers, as far as is known without starting a pod. */
export function diagnosisOf(cluster: Cluster | Problem, config: KubernetesConfig): Diagnosis {
  if ('severity' in cluster) return { details: [], problems: [cluster] };
  const { server, namespace } = cluster.api;
  return {
    isolation: config.isolation,
    details: [
      `version ${cluster.version} at ${server}`,
      `namespace ${namespace}, runtime class ${config.runtimeClass ?? 'default'}`,
    ],
    problems: config.acceptNodeAccess ? [NODE_ACCESS] : [],
  };
}

/** Also starts a small pod as for a sandbox, which tests the rights, the images and the network. */
export async function tryCluster(cluster: Cluster | Problem, config: KubernetesConfig): Promise<Diagnosis> {
  const diagnosis = diagnosisOf(cluster, config);
  if ('severity' in cluster) return diagnosis;
  const budget = { cpu: 0.25, memoryMb: 64, diskMb: 8, pids: 16, egressMb: 0 };
  const trial = {
    labels: SANDBOX_ROLE,
    image: config.image,
    budget,
    variables: variablesFor(newAgentKey(), limitsOf(budget, 1), { listen: AGENT_PORT }),
    lifetimeSeconds: Math.ceil((2 * config.startTimeout) / 1000),
  };
  try {
    const { pod, report } = await cluster.startPod(() => ({ ...trial, name: podNameFor('doctor') }), {});
    await deletePod(cluster.api, pod.metadata.name);
    const details = [
      `NetworkPolicy is enforced on the node ${pod.spec?.nodeName}`,
      `limits: cpu by ${report.cgroup}; memory, processes and disk by watchdog`,
    ];
    return { ...diagnosis, details: [...diagnosis.details, ...details] };
  } catch (error) {
    const problem =
      error instanceof NotIsolated
        ? error.obstacle
        : blocker(`a test pod failed: ${messageOf(error)}`, 'See docs/kubernetes.md');
    return { details: diagnosis.details, problems: [problem] };
  }
}
