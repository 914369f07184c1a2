import type { V1Container, V1PodSpec } from '@kubernetes/client-node';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { SANDBOX_UID } from '../sandbox-spec.js';

/** What every pod of Writ's has: the Restricted profile, no credentials, and the operator's choice of nodes. */
export function restrictedPod(config: KubernetesConfig): Omit<V1PodSpec, 'containers'> {
  return {
    // A container that started again would have forgotten which processes it had run.
    restartPolicy: 'Never',
    automountServiceAccountToken: false,
    enableServiceLinks: false,
    // No container of Writ's handles SIGTERM.
    terminationGracePeriodSeconds: 1,
    imagePullSecrets: config.imagePullSecrets.map((name) => ({ name })),
    nodeSelector: { 'kubernetes.io/os': 'linux', ...config.nodeSelector },
    tolerations: config.tolerations,
    securityContext: {
      runAsNonRoot: true,
      runAsUser: SANDBOX_UID,
      runAsGroup: SANDBOX_UID,
      seccompProfile: { type: 'RuntimeDefault' },
    },
  };
}

export function restrictedContainer(name: string, image: string): V1Container {
  return {
    name,
    image,
    imagePullPolicy: 'IfNotPresent',
    securityContext: {
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
    },
  };
}

/** The resources of a container of Writ's own, which is idle most of the time. A quota needs every one of them set. */
export const helperResources = (memoryMb: number): V1Container['resources'] => ({
  requests: { cpu: '5m', memory: '8Mi', 'ephemeral-storage': '1Mi' },
  limits: { cpu: '1', memory: `${memoryMb}Mi`, 'ephemeral-storage': '16Mi' },
});
