import { randomBytes } from 'node:crypto';
import { HELPER_IMAGE, IMAGE } from '../docker-engine.js';

/** The rights that docs/kubernetes.md asks for. Every test runs with no others. */
const RULES = [
  { apiGroups: [''], resources: ['pods'], verbs: ['create', 'get', 'list', 'watch', 'patch', 'delete'] },
  { apiGroups: [''], resources: ['pods/exec'], verbs: ['create', 'get'] },
  { apiGroups: ['networking.k8s.io'], resources: ['networkpolicies'], verbs: ['list', 'create'] },
];

/** Makes a Restricted namespace for sandboxes, and returns the `sandbox` section of a writ.yaml that uses it. */
export async function kubernetesSettings(cluster, more = {}) {
  const namespace = `writ-${randomBytes(4).toString('hex')}`;
  const metadata = { name: 'writ', namespace };
  const apiVersion = 'rbac.authorization.k8s.io/v1';
  await cluster.createNamespace(namespace);
  await cluster.apply(
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata },
    { apiVersion, kind: 'Role', metadata, rules: RULES },
    {
      apiVersion,
      kind: 'RoleBinding',
      metadata,
      roleRef: { kind: 'Role', name: 'writ' },
      subjects: [{ kind: 'ServiceAccount', ...metadata }],
    },
  );
  return {
    provider: 'kubernetes',
    kubernetes: {
      kubeconfig: await cluster.kubeconfigOf(namespace, 'writ'),
      namespace,
      image: IMAGE,
      helperImage: HELPER_IMAGE,
      relayImage: IMAGE,
      // The one small node has to take many sandboxes at once.
      requestShare: { cpu: 0.02, memory: 0.05, disk: 0.01 },
      ...more,
    },
  };
}

export async function warmPods(cluster, { namespace }) {
  return (await cluster.get('pods', '-n', namespace, '-l', 'writ.dev/warm')).items;
}

export async function sandboxPods(cluster, { namespace }, sandboxId) {
  const selector = sandboxId ? `writ.dev/sandbox=${sandboxId}` : 'writ.dev/role=sandbox,!writ.dev/warm';
  return (await cluster.get('pods', '-n', namespace, '-l', selector)).items;
}
