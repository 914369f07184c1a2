import type { Readable } from 'node:stream';
import type { VersionInfo } from '@kubernetes/client-node';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { blocker, type Problem } from '../diagnosis.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import { ApiError, KubernetesApi } from './api.js';
import { Canaries, type Canary } from './canary.js';
import { SANDBOX_ROLE } from './labels.js';
import { applyPolicies } from './network-policy.js';
import { openNetworkIn, type PodReport } from './network-proof.js';
import { fillPod, installAgent } from './pod-setup.js';
import { type PodOptions, sandboxPod } from './pod-spec.js';
import { isReady } from './pod-status.js';
import { awaitPod, createPod, deletePod, listPods, type Pod } from './pods.js';

const OLDEST_MINOR_VERSION = 30;
/** A canary can end, or be lost, while a pod tries it. */
const PROOF_TRIES = 3;

/** A pod whose agent is starting, and whose network is proved to be closed. */
export interface StartedPod {
  pod: Pod;
  report: PodReport;
}

export interface StartOptions extends ProgressOptions {
  /** Opens a tar of the sandbox's folders. It is needed with `PodOptions.mounts`. */
  openFiles?(): Readable;
}

/** The refusal to run a sandbox on a cluster that would not isolate it. */
export class NotIsolated extends WritError {
  constructor(readonly obstacle: Problem) {
    super(
      'isolation_unavailable',
      `No sandbox can run, because ${obstacle.message}. To fix it: ${obstacle.remedy}`,
    );
  }
}

/** The namespace in which a worker starts its sandboxes' pods. */
export class Cluster {
  readonly #canaries: Canaries;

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

  /** Starts a sandbox's pod, and proves that its network is closed. A pod that fails in any way is deleted. */
  async startPod(optionsOfTry: () => PodOptions, options: StartOptions): Promise<StartedPod> {
    for (let tries = 1; ; tries++) {
      const podOptions = optionsOfTry();
      let started: StartedPod | undefined;
      try {
        started = await this.#tryPod(podOptions, options);
      } catch (cause) {
        if (cause instanceof WritError || options.signal?.aborted) throw cause;
        const { message, remedy } = problemWith(this.api, cause);
        throw new WritError('provision_failed', `The pod could not be set up: ${message}. ${remedy}.`, {
          cause,
        });
      } finally {
        // If this fails too, the sandbox's removal or the sweep deletes the pod.
        if (!started) await deletePod(this.api, podOptions.name).catch(() => {});
      }
      if (started) return started;
      if (tries === PROOF_TRIES)
        throw new NotIsolated(
          blocker(
            "Writ's canary pod does not answer, so nothing proves that NetworkPolicy is enforced",
            'Check that sandbox.kubernetes.helperImage has a BusyBox with httpd and nc',
          ),
        );
    }
  }

  /** Returns undefined if the pod's probe proves nothing, because the canary was not there to be reached. */
  async #tryPod(podOptions: PodOptions, options: StartOptions): Promise<StartedPod | undefined> {
    const { api, config } = this;
    const { name, labels } = podOptions;
    const problem = await applyPolicies(api, labels);
    if (problem) throw new NotIsolated(problem);
    const canary = await this.#canaries.find(options);
    await createPod(api, sandboxPod(config, podOptions, canary));
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, ...(options.signal ? [options.signal] : [])]);
    const waiting = { progress: options.progress, signal, timeoutMs: config.startTimeout };
    // `awaitPod` gives up first, and knows the cause.
    const timer = setTimeout(() => over.abort(new Error('it took too long')), 2 * config.startTimeout);
    try {
      if (options.openFiles) {
        await awaitPod(api, name, isFilling, waiting);
        await fillPod(api, name, options.openFiles(), signal);
      }
      let ready: Pod | undefined;
      const [pod, report] = await Promise.all([
        awaitPod(api, name, isReady, waiting).then((found) => {
          ready = found;
          return found;
        }),
        installAgent(api, name, () => ready !== undefined, signal).then((found) =>
          this.#judge(found, canary),
        ),
      ]);
      return report && { pod, report };
    } finally {
      clearTimeout(timer);
      over.abort();
    }
  }

  /** A canary is never restarted, so one that answers after a pod's probe was also there during that probe. */
  async #judge(report: PodReport, canary: Canary): Promise<PodReport | undefined> {
    const opening = openNetworkIn(report);
    if (opening) throw new NotIsolated(opening);
    return (await this.#canaries.answers(canary)) ? report : undefined;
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
