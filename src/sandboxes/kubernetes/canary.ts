import { randomBytes } from 'node:crypto';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import type { KubernetesApi } from './api.js';
import { runScript } from './exec.js';
import { CANARY_ROLE } from './labels.js';
import { endOf, isReady } from './pod-status.js';
import { awaitPod, createPod, deletePod, listPods, type Pod } from './pods.js';
import { helperResources, restrictedContainer, restrictedPod } from './restricted.js';

export const CANARY_PORT = 8080;
const CONTAINER = 'canary';
/** A canary ends by itself, so that none is left running after Writ has gone. */
const LIFETIME_SECONDS = 3600;
const CHECK_WITHIN_MS = 10_000;

export interface Canary {
  name: string;
  addresses: string[];
}

/**
 * The canary is a small pod that accepts connections from sandboxes. A sandbox that cannot connect to it therefore
 * proves that the sandbox's own network policy is enforced. All the workers of a namespace share it.
 */
export class Canaries {
  readonly #lock = new KeyedMutex();

  constructor(
    private readonly api: KubernetesApi,
    private readonly config: KubernetesConfig,
  ) {}

  /** Returns a running canary, after starting one if there is none. */
  async find(options: ProgressOptions): Promise<Canary> {
    const { api, config } = this;
    const found = await this.#lock.take('', async () => {
      const pods = await listPods(api, CANARY_ROLE);
      await Promise.all(pods.filter(endOf).map((pod) => deletePod(api, pod.metadata.name)));
      const live = pods.filter((pod) => !endOf(pod));
      return live.find(isReady) ?? live.find(isStarting) ?? createPod(api, canaryPod(config));
    });
    const { name } = found.metadata;
    try {
      const { status } = isReady(found)
        ? found
        : await awaitPod(api, name, isReady, { ...options, timeoutMs: config.startTimeout });
      return { name, addresses: (status?.podIPs ?? []).map(({ ip }) => ip) };
    } catch (error) {
      // After a cancel, another sandbox may still be waiting for this canary.
      if (!options.signal?.aborted) await deletePod(api, name);
      throw error;
    }
  }

  /** Whether the canary answers at its addresses right now. One that does not is deleted, since it proves nothing. */
  async answers({ name, addresses }: Canary): Promise<boolean> {
    const script = addresses.map((address) => `nc ${address} ${CANARY_PORT} </dev/null`).join('\n');
    const signal = AbortSignal.timeout(CHECK_WITHIN_MS);
    const answers = await runScript(this.api, { pod: name, container: CONTAINER }, script, { signal }).then(
      () => addresses.length > 0,
      () => false,
    );
    if (!answers) await deletePod(this.api, name);
    return answers;
  }
}

const isStarting = (pod: Pod): boolean => pod.status?.phase === 'Pending';

function canaryPod(config: KubernetesConfig): Pod {
  return {
    metadata: {
      name: `writ-canary-${randomBytes(4).toString('hex')}`,
      labels: CANARY_ROLE,
      annotations: { 'cluster-autoscaler.kubernetes.io/safe-to-evict': 'true' },
    },
    spec: {
      ...restrictedPod(config),
      activeDeadlineSeconds: LIFETIME_SECONDS,
      containers: [
        {
          ...restrictedContainer(CONTAINER, config.helperImage),
          // A web server with nothing to serve.
          command: ['/bin/httpd', '-f', '-p', String(CANARY_PORT), '-h', '/empty'],
          volumeMounts: [{ name: 'empty', mountPath: '/empty', readOnly: true }],
          resources: helperResources(64),
        },
      ],
      volumes: [{ name: 'empty', emptyDir: {} }],
    },
  };
}
