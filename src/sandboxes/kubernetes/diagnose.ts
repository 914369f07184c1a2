import type { KubernetesConfig } from '../../config/kubernetes.js';
import { messageOf } from '../../shared/errors.js';
import { AgentConnection } from '../agent/connection.js';
import { newAgentKey, variablesFor } from '../agent/variables.js';
import { blocker, type Diagnosis, type Problem } from '../diagnosis.js';
import type { Cluster } from './cluster.js';
import { SANDBOX_ROLE } from './labels.js';
import { limitsOf } from './manifest.js';
import { NotIsolated } from './network-proof.js';
import { openAgentStream } from './pod-setup.js';
import { AGENT_PORT, podNameFor } from './pod-spec.js';
import { deletePod } from './pods.js';

const AGENT_ANSWERS_WITHIN_MS = 30_000;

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

/** Also starts a small pod as for a sandbox, which tests the rights, the images, the network and the agent. */
export async function tryCluster(cluster: Cluster | Problem, config: KubernetesConfig): Promise<Diagnosis> {
  const diagnosis = diagnosisOf(cluster, config);
  if ('severity' in cluster) return diagnosis;
  const budget = { cpu: 0.25, memoryMb: 64, diskMb: 8, pids: 16, egressMb: 0 };
  const key = newAgentKey();
  const trial = {
    name: podNameFor('doctor'),
    labels: SANDBOX_ROLE,
    image: config.image,
    budget,
    variables: variablesFor(key, limitsOf(budget, 1), { listen: AGENT_PORT }),
    lifetimeSeconds: Math.ceil((2 * config.startTimeout) / 1000),
  };
  try {
    const { pod, report } = await cluster.startPod(trial, {});
    await greetAgent(cluster, trial.name, key).finally(() => deletePod(cluster.api, trial.name));
    const details = [
      `NetworkPolicy is enforced on the node ${pod.spec?.nodeName}`,
      'the agent in a test pod answers',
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

async function greetAgent({ api }: Cluster, pod: string, key: string): Promise<void> {
  const transport = await openAgentStream(api, pod);
  await AgentConnection.open(transport, key, AGENT_ANSWERS_WITHIN_MS, (stream) => stream.destroy()).finally(
    () => transport.destroy(),
  );
}
