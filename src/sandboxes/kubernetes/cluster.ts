import type { Duplex, Readable } from 'node:stream';
import type { VersionInfo } from '@kubernetes/client-node';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { blocker, type Problem } from '../diagnosis.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import { ApiError, KubernetesApi } from './api.js';
import { Canaries, type Canary } from './canary.js';
import { LABEL, type Labels, SANDBOX_ROLE, WARM } from './labels.js';
import { applyPolicies } from './network-policy.js';
import { FULL_PROOF, followProbe, probeCommand, RECHECK } from './network-probe.js';
import { NotIsolated, type PodReport } from './network-proof.js';
import { execInSetup, fillPod, INSTALL_COMMAND, installAgent, retryUntilReady } from './pod-setup.js';
import { type PodOptions, sandboxPod } from './pod-spec.js';
import { endOf, isReady } from './pod-status.js';
import {
  awaitPod,
  createPod,
  deletePod,
  deleteWarmPod,
  listPods,
  type Pod,
  type RoomOptions,
} from './pods.js';

const OLDEST_MINOR_VERSION = 30;
/** A canary can end, or be lost, while a pod tries it. */
const PROOF_TRIES = 3;
const RECHECK_WITHIN_MS = 10_000;
const SHORT_OF_ROOM_FOR_MS = 60_000;

/** A pod whose agent is starting, and whose network is proved to be closed. */
export interface StartedPod {
  pod: Pod;
  report: PodReport;
}

export interface StartOptions extends ProgressOptions {
  /** Opens a tar of the sandbox's folders. It is needed with `PodOptions.mounts`. */
  openFiles?(): Readable;
}

/** The namespace in which a worker starts its sandboxes' pods. */
export class Cluster {
  readonly #canaries: Canaries;
  #shortOfRoomUntil = 0;

  /** Connects to the cluster, or returns the problem that makes it unusable. */
  static async inspect(config: KubernetesConfig): Promise<Cluster | Problem> {
    let api: KubernetesApi;
    try {
      api = new KubernetesApi(config);
    } catch (error) {
      return blocker(
        `no Kubernetes cluster is configured (${messageOf(error)})`,
        'Name a working file under sandbox.kubernetes.kubeconfig in writ.yaml',
      );
    }
    try {
      const { minor, gitVersion } = await api.call<VersionInfo>('GET', '/version');
      if (Number.parseInt(minor, 10) < OLDEST_MINOR_VERSION)
        return blocker(`Kubernetes ${gitVersion} is too old`, `Use 1.${OLDEST_MINOR_VERSION} or later`);
      await listPods(api, SANDBOX_ROLE);
      return new Cluster(api, config, gitVersion);
    } catch (error) {
      return problemWith(api, error);
    }
  }

  private constructor(
    readonly api: KubernetesApi,
    private readonly config: KubernetesConfig,
    readonly version: string,
  ) {
    this.#canaries = new Canaries(api, config);
  }

  /** Whether the cluster has lately had no room for a pod of this worker's. */
  get isShortOfRoom(): boolean {
    return performance.now() < this.#shortOfRoomUntil;
  }

  /** Starts a sandbox's pod, and proves that its network is closed. A pod that fails in any way is deleted. */
  async startPod(podOptions: PodOptions, options: StartOptions): Promise<StartedPod> {
    try {
      return await this.#start(podOptions, { ...options, onNoRoom: () => this.#makeRoom(podOptions.labels) });
    } catch (cause) {
      // If this fails too, the sandbox's removal or the sweep deletes the pod.
      await deletePod(this.api, podOptions.name).catch(() => {});
      if (cause instanceof WritError || options.signal?.aborted) throw cause;
      const { message, remedy } = problemWith(this.api, cause);
      throw new WritError('provision_failed', `The pod could not be set up: ${message}. ${remedy}.`, {
        cause,
      });
    }
  }

  /** Gives a warm pod a sandbox's labels, and checks that its network is still closed. Throws if the pod is not fit for use. */
  async claimPod({ pod: { metadata }, report }: StartedPod, labels: Labels): Promise<StartedPod> {
    const { api, config } = this;
    const signal = AbortSignal.timeout(RECHECK_WITHIN_MS);
    const patch = { metadata: { labels: { ...labels, [LABEL.warm]: null } } };
    const [pod, canary] = await Promise.all([
      api.call<Pod>('PATCH', `${api.pods}/${metadata.name}`, patch),
      this.#canaries.find({ signal }),
      this.#checkPolicies(labels),
    ]);
    if (endOf(pod) || !isReady(pod)) throw new Error('The warm pod has stopped');
    const probe = await execInSetup(api, metadata.name, probeCommand(config, canary, RECHECK), signal);
    if (!(await followProbe(probe, this.#canaries, canary, signal)))
      throw new Error('The canary has stopped');
    return { pod, report };
  }

  async #start(podOptions: PodOptions, options: StartOptions & RoomOptions): Promise<StartedPod> {
    const { api, config } = this;
    const { name, labels } = podOptions;
    await this.#checkPolicies(labels);
    // The canary comes first, so that sandboxes that wait for it cannot take all the room.
    const canary = await this.#canaries.find(options);
    await createPod(api, sandboxPod(config, podOptions), options);
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, ...(options.signal ? [options.signal] : [])]);
    const waiting = { ...options, signal, timeoutMs: config.startTimeout };
    // `awaitPod` gives up first, and knows the cause.
    const timer = setTimeout(() => over.abort(new Error('it took too long')), 2 * config.startTimeout);
    try {
      if (options.openFiles) {
        await awaitPod(api, name, isFilling, waiting);
        await fillPod(api, name, options.openFiles(), signal);
      }
      let hasStarted = false;
      const started = awaitPod(api, name, isReady, waiting).finally(() => {
        hasStarted = true;
      });
      const setUp = async (): Promise<PodReport> => {
        const begin = (): Promise<Duplex> => execInSetup(api, name, INSTALL_COMMAND, signal);
        const install = await retryUntilReady(begin, () => hasStarted, signal);
        const [report] = await Promise.all([this.#prove(name, canary, waiting), installAgent(install)]);
        return report;
      };
      const [pod, report] = await Promise.all([started, setUp()]);
      return { pod, report };
    } finally {
      clearTimeout(timer);
      over.abort();
    }
  }

  async #prove(
    pod: string,
    first: Canary,
    options: RoomOptions & { signal: AbortSignal },
  ): Promise<PodReport> {
    const { signal } = options;
    for (let tries = 0; tries < PROOF_TRIES; tries++) {
      const canary = tries === 0 ? first : await this.#canaries.find(options);
      const probe = await execInSetup(this.api, pod, probeCommand(this.config, canary, FULL_PROOF), signal);
      const report = await followProbe(probe, this.#canaries, canary, signal);
      if (report) return report;
    }
    throw new NotIsolated(
      blocker(
        "Writ's canary pod does not answer, so nothing proves that NetworkPolicy is enforced",
        'Check that sandbox.kubernetes.helperImage has a BusyBox with httpd and nc',
      ),
    );
  }

  async #checkPolicies(labels: Labels): Promise<void> {
    const problem = await applyPolicies(this.api, labels);
    if (problem) throw new NotIsolated(problem);
  }

  /** Warm pods give way to a sandbox's pod, whichever worker started them. A warm pod that finds no room gives up. */
  async #makeRoom(labels: Labels): Promise<void> {
    this.#shortOfRoomUntil = performance.now() + SHORT_OF_ROOM_FOR_MS;
    if (labels[LABEL.warm]) throw new Error('there is no room for a warm pod');
    for (const pod of await listPods(this.api, WARM)) await deleteWarmPod(this.api, pod);
  }
}

const isFilling = ({ status }: Pod): boolean =>
  status?.initContainerStatuses?.[0]?.state?.running !== undefined;

function problemWith({ server, namespace }: KubernetesApi, error: unknown): Problem {
  if (error instanceof ApiError && [401, 403].includes(error.status))
    return blocker(
      `Kubernetes denies Writ access (${error.message})`,
      `Give Writ's account the rights that docs/kubernetes.md lists, in the namespace ${namespace}`,
    );
  return blocker(
    `a call to Kubernetes at ${server} failed (${messageOf(error)})`,
    'Check that the cluster is up, and the settings under sandbox.kubernetes in writ.yaml',
  );
}
