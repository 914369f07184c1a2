import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { KeyedMutex } from '../../shared/keyed-mutex.js';
import type { KubernetesApi } from './api.js';
import { runScript } from './exec.js';
import { CANARY_ROLE } from './labels.js';
import { endOf, isReady } from './pod-status.js';
import { awaitPod, createPod, deletePod, listPods, type Pod, type RoomOptions } from './pods.js';
import { helperResources, restrictedContainer, restrictedPod } from './restricted.js';

export const CANARY_PORT = 8080;
/**
 * The port of a new sandbox's pod that the canary connects to. That connection, the "knock", shows that the network
 * plugin has finished setting the pod up.
 */
export const KNOCK_PORT = 61_998;
const CONTAINER = 'canary';
/** A canary ends by itself, so that none is left running after Writ has gone. */
const LIFETIME_SECONDS = 3600;
const CHECK_WITHIN_MS = 10_000;
/** How long a network plugin gets to let a new pod's allowed traffic through. */
const KNOCK_WITHIN_MS = 30_000;
const KNOCK_AGAIN_AFTER_MS = 100;
/** Starting a command takes several megabytes of the canary's memory, so a burst of new pods must take turns. */
const SCRIPTS_AT_ONCE = 4;

/** `no canary` means that the attempt itself could not be run. */
type ConnectionResult = 'connected' | 'blocked' | 'no canary';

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
  readonly #limit = pLimit(SCRIPTS_AT_ONCE);

  constructor(
    private readonly api: KubernetesApi,
    private readonly config: KubernetesConfig,
  ) {}

  /** Returns a running canary, after starting one if there is none. */
  async find(options: RoomOptions): Promise<Canary> {
    const { api, config } = this;
    const found = await this.#lock.take('', async () => {
      const pods = await listPods(api, CANARY_ROLE);
      await Promise.all(pods.filter(endOf).map((pod) => deletePod(api, pod.metadata.name)));
      const live = pods.filter((pod) => !endOf(pod));
      return live.find(isReady) ?? live.find(isStarting) ?? createPod(api, canaryPod(config), options);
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
  async answers(canary: Canary): Promise<boolean> {
    const answers = (await this.#connect(canary, canary.addresses, CANARY_PORT, 5)) === 'connected';
    if (!answers) await deletePod(this.api, canary.name);
    return answers;
  }

  /** Connects from the canary to a new pod's probe, and tries again for a while if that is blocked. */
  async knock(canary: Canary, addresses: string[], signal: AbortSignal): Promise<ConnectionResult> {
    const deadline = performance.now() + KNOCK_WITHIN_MS;
    for (;;) {
      const outcome = await this.#connect(canary, addresses, KNOCK_PORT, 1);
      signal.throwIfAborted();
      if (outcome !== 'blocked' || performance.now() > deadline) return outcome;
      await sleep(KNOCK_AGAIN_AFTER_MS);
    }
  }

  /** Connects from the canary to each of the addresses. */
  async #connect(
    { name }: Canary,
    addresses: string[],
    port: number,
    withinSeconds: number,
  ): Promise<ConnectionResult> {
    const calls = addresses.map(
      (address) => `nc -w ${withinSeconds} ${address} ${port} </dev/null >/dev/null`,
    );
    const script = `if ${calls.join(' && ')}; then printf connected; fi`;
    const run = (): Promise<string> =>
      runScript(this.api, { pod: name, container: CONTAINER }, script, {
        signal: AbortSignal.timeout(CHECK_WITHIN_MS),
      });
    return this.#limit(run).then(
      (printed) => (printed === 'connected' ? printed : 'blocked'),
      () => 'no canary',
    );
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
          resources: helperResources(256),
        },
      ],
      volumes: [{ name: 'empty', emptyDir: {} }],
    },
  };
}
