import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { logFailure } from '../../shared/background-failure.js';
import type { Manifest } from '../../shared/record.js';
import { newAgentKey, variablesFor } from '../agent/variables.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import type { Cluster, StartedPod } from './cluster.js';
import { type Labels, WARM } from './labels.js';
import { AGENT_PORT, type PodOptions, podNameFor } from './pod-spec.js';
import { deletePod } from './pods.js';

/** Kept short, because a warm pod reserves resources on a node, and its full network check goes out of date. */
const KEPT_FOR_MS = 60_000;

/** All that sets one sandbox's pod apart from another's. */
export interface PodShape extends Pick<PodOptions, 'image' | 'budget'> {
  limits: Manifest['limits'];
}

interface WarmPod {
  cluster: Cluster;
  name: string;
  shape: PodShape;
  key: string;
  /** Resolves with undefined if the pod did not start. */
  started: Promise<StartedPod | undefined>;
  cancel: AbortController;
  /** Set once a sandbox waits for the pod. */
  progress?: ProgressOptions['progress'];
  expiry: NodeJS.Timeout;
}

/**
 * Keeps a few pods started, with their isolation checked, so that the next sandbox of the same shape does not wait
 * for one. Nothing has ever run in these pods, and each is handed out once.
 */
export class WarmPods {
  /** Oldest first. */
  #waiting: WarmPod[] = [];
  /** The names of the pods that `take` is working on. */
  readonly #leaving = new Set<string>();
  #isClosed = false;

  constructor(
    private readonly size: number,
    private readonly hostLabels: () => Labels,
  ) {}

  /** Whether the pod is this worker's, and so must not be swept. */
  has(name: string): boolean {
    return this.#leaving.has(name) || this.#waiting.some((warm) => warm.name === name);
  }

  /** Starts a pod in the background. If the pool is full, its oldest pod makes room, unless that has the same shape. */
  add(cluster: Cluster, shape: PodShape): void {
    if (this.#isClosed || this.size === 0 || cluster.isShortOfRoom) return;
    if (this.#waiting.length >= this.size) {
      const other = this.#waiting.find((warm) => !isDeepStrictEqual(warm.shape, shape));
      if (!other) return;
      void this.#discard(other);
    }
    const [name, key, cancel] = [podNameFor(randomUUID()), newAgentKey(), new AbortController()];
    const variables = variablesFor(key, shape.limits, { listen: AGENT_PORT });
    const options = { ...shape, name, variables, labels: { ...this.hostLabels(), ...WARM } };
    const progress = (message: string): void => warm.progress?.(message);
    const warm: WarmPod = {
      cluster,
      name,
      shape,
      key,
      cancel,
      // The next sandbox meets the same failure, and reports it.
      started: cluster
        .startPod(options, { signal: cancel.signal, progress })
        .catch(() => void this.#forget(warm)),
      expiry: setTimeout(() => this.#discard(warm), KEPT_FOR_MS).unref(),
    };
    this.#waiting.push(warm);
  }

  /**
   * Gives a pod of this shape a sandbox's labels, and returns it with its agent's key. Undefined if none is fit for
   * use. This waits for a pod that is still starting, since that pod is ahead of a new one.
   */
  async take(
    cluster: Cluster,
    shape: PodShape,
    labels: Labels,
    { signal, progress }: ProgressOptions,
  ): Promise<(StartedPod & { key: string }) | undefined> {
    const warm = this.#waiting.find((one) => isDeepStrictEqual(one.shape, shape));
    if (!warm || signal?.aborted) return undefined;
    this.#forget(warm);
    this.#leaving.add(warm.name);
    warm.progress = progress;
    const giveUp = (): void => warm.cancel.abort();
    signal?.addEventListener('abort', giveUp);
    try {
      const started = await warm.started;
      const claimed = started && (await cluster.claimPod(started, labels).catch(() => undefined));
      if (!claimed) await this.#discard(warm);
      return claimed && { ...claimed, key: warm.key };
    } finally {
      signal?.removeEventListener('abort', giveUp);
      this.#leaving.delete(warm.name);
    }
  }

  /** Deletes the pods, and starts no more. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all(this.#waiting.map((warm) => this.#discard(warm)));
  }

  #forget(warm: WarmPod): void {
    clearTimeout(warm.expiry);
    this.#waiting = this.#waiting.filter((other) => other !== warm);
  }

  /** If this fails, the sweep deletes the pod. */
  async #discard(warm: WarmPod): Promise<void> {
    this.#forget(warm);
    warm.cancel.abort();
    // A start that is cancelled deletes its own pod.
    if (await warm.started)
      await deletePod(warm.cluster.api, warm.name).catch(logFailure('Deleting a warm pod'));
  }
}
