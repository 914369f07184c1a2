import type { Duplex } from 'node:stream';
import type { KubernetesApi } from './api.js';
import { CONTAINER } from './pod-spec.js';
import { endOf, isConfirmedStopped, isReady } from './pod-status.js';
import { followPod, type Pod } from './pods.js';

/** How long a node gets to report that it has stopped a pod that is being deleted or evicted. */
const CONFIRM_WITHIN_MS = 10_000;

/** How a sandbox's pod was lost. */
export interface PodLoss {
  /** Words that follow "The pod". */
  cause: string;
  /** False if the pod's processes may still be running, as on a node that cannot be reached. */
  isStopped: boolean;
}

/** Watches a running pod, and reports its loss once. A connection to a pod on a lost node would only hang. */
export class PodMonitor {
  /** Resolves with the error that `onLoss` has returned. */
  readonly lost: Promise<Error>;
  #announce?: (error: Error) => void;
  #stream?: Duplex;
  #error?: Error;
  readonly #stopped = new AbortController();
  #cause?: string;
  #expectedCause?: string;
  #timer?: NodeJS.Timeout;

  constructor(
    api: KubernetesApi,
    name: string,
    private readonly nodeTimeoutMs: number,
    private readonly onLoss: (loss: PodLoss) => Error,
  ) {
    this.lost = new Promise((resolve) => {
      this.#announce = resolve;
    });
    void this.#follow(followPod(api, name, this.#stopped.signal));
  }

  /** Makes the stream to the pod's agent fail when the pod is lost. */
  guard(stream: Duplex): Duplex {
    this.#stream = stream;
    if (!this.#error) return stream;
    stream.destroy();
    throw this.#error;
  }

  /** Names the cause of an end that Writ itself is about to bring about. */
  expectEnd(cause: string): void {
    this.#expectedCause = cause;
  }

  stop(): void {
    this.#stopped.abort();
    clearTimeout(this.#timer);
  }

  async #follow(changes: AsyncIterable<Pod | undefined>): Promise<void> {
    for await (const pod of changes) {
      if (this.#stopped.signal.aborted) return;
      const cause = this.#cause ?? endOf(pod);
      if (cause) this.#noteEnd(this.#cause ?? this.#expectedCause ?? cause, pod);
      else if (pod) this.#noteNode(pod);
    }
  }

  #noteEnd(cause: string, pod: Pod | undefined): void {
    if (!pod || isConfirmedStopped(pod, CONTAINER.sandbox)) this.#report(cause, pod !== undefined);
    else if (!this.#cause) {
      this.#cause = cause;
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#report(cause, false), CONFIRM_WITHIN_MS);
    }
  }

  /** Kubernetes marks the pods of a silent node as not ready. A sandbox's pod has no other reason to be so. */
  #noteNode(pod: Pod): void {
    if (isReady(pod)) {
      clearTimeout(this.#timer);
      this.#timer = undefined;
    } else {
      const cause = `was on the node ${pod.spec?.nodeName}, which stopped answering`;
      this.#timer ??= setTimeout(() => this.#report(cause, false), this.nodeTimeoutMs);
    }
  }

  #report(cause: string, isStopped: boolean): void {
    this.stop();
    this.#error = this.onLoss({ cause, isStopped });
    this.#stream?.destroy(this.#error);
    this.#announce?.(this.#error);
  }
}
