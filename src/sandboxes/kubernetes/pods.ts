import { setTimeout as sleep } from 'node:timers/promises';
import type { V1Pod } from '@kubernetes/client-node';
import { messageOf, WritError } from '../../shared/errors.js';
import { formatSeconds } from '../../shared/text.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import { ApiError, type KubernetesApi, type List, tolerate } from './api.js';
import { LABEL, type Labels } from './labels.js';
import { type PullFailure, pullFailureOf, startFailureOf, waitingFor } from './pod-status.js';

const RETRY_MS = 500;
/** A quota goes on counting a deleted pod for a moment. */
const CREATE_WITHIN_MS = 5000;

/** A pod as the API server returns it. */
export type Pod = V1Pod & { metadata: { name: string } };

export async function listPods(api: KubernetesApi, labels: Labels): Promise<Pod[]> {
  const labelSelector = Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join(',');
  return (await api.call<List<Pod>>('GET', `${api.pods}?${new URLSearchParams({ labelSelector })}`)).items;
}

export function getPod(api: KubernetesApi, name: string): Promise<Pod | undefined> {
  return api.call<Pod>('GET', `${api.pods}/${name}`).catch(tolerate(404));
}

/**
 * Deletes a pod without waiting for its node, which may be lost. The pod stops counting against a quota at once, and
 * the node kills its containers when it hears of the deletion.
 */
export async function deletePod(api: KubernetesApi, name: string): Promise<void> {
  await api.call('DELETE', `${api.pods}/${name}?gracePeriodSeconds=0`).catch(tolerate(404));
}

/** Deletes a pod that was listed as warm, unless a sandbox has taken it since. */
export async function deleteWarmPod(api: KubernetesApi, listed: Pod): Promise<void> {
  const { name } = listed.metadata;
  for (let pod: Pod | undefined = listed; pod?.metadata.labels?.[LABEL.warm]; pod = await getPod(api, name)) {
    const options = {
      gracePeriodSeconds: 0,
      preconditions: { resourceVersion: pod.metadata.resourceVersion },
    };
    if (await api.call('DELETE', `${api.pods}/${name}`, options).catch(tolerate(404, 409))) return;
  }
}

export interface RoomOptions extends ProgressOptions {
  /** Called each time the quota or the scheduler has no room for the pod. */
  onNoRoom?(): Promise<void>;
}

/** Throws `provision_failed` if the cluster refuses the pod. */
export async function createPod(api: KubernetesApi, pod: Pod, options: RoomOptions = {}): Promise<Pod> {
  const deadline = performance.now() + CREATE_WITHIN_MS;
  for (;;) {
    options.signal?.throwIfAborted();
    try {
      return await api.call<Pod>('POST', api.pods, pod);
    } catch (cause) {
      const reason = messageOf(cause).replace(/^pods "[^"]*" is forbidden: /, '');
      const isOverQuota = reason.startsWith('exceeded quota');
      // Pods that are created together can conflict over a quota's count. None is created by such a try.
      const isConflict = cause instanceof ApiError && [409, 429].includes(cause.status);
      if (!(isOverQuota || isConflict) || performance.now() > deadline)
        throw new WritError(
          'provision_failed',
          isOverQuota
            ? `The namespace ${api.namespace} has no room for another pod (${reason}). Wait for other sandboxes to end, lower resourceBudget, or raise the ResourceQuota.`
            : `Kubernetes did not create the pod (${reason}). Run \`writ doctor\`.`,
          { cause },
        );
      if (isOverQuota) await options.onNoRoom?.();
      await sleep(Math.random() * RETRY_MS);
    }
  }
}

/**
 * Yields a pod as it is now and after each change, and then undefined when it no longer exists. It waits out a failure
 * of the API, and ends only when `signal` aborts.
 */
export async function* followPod(
  api: KubernetesApi,
  name: string,
  signal: AbortSignal,
): AsyncGenerator<Pod | undefined> {
  const path = `${api.pods}?fieldSelector=metadata.name%3D${name}`;
  while (!signal.aborted) {
    try {
      const { items, metadata } = await api.call<List<Pod>>('GET', path);
      yield items[0];
      for await (const { type, object } of api.watch<Pod>(path, metadata.resourceVersion, signal)) {
        if (type === 'ERROR') break;
        yield object;
        if (type === 'DELETED') yield undefined;
      }
    } catch {
      // The next list shows whatever was missed.
    }
    await sleep(RETRY_MS, undefined, { signal }).catch(() => {});
  }
}

/** Waits until `isStarted` holds for a new pod. Throws `provision_failed`, with the cause, if it never will. */
export async function awaitPod(
  api: KubernetesApi,
  name: string,
  isStarted: (pod: Pod) => boolean,
  { signal, progress, onNoRoom, timeoutMs }: RoomOptions & { timeoutMs: number },
): Promise<Pod> {
  const over = new AbortController();
  const timer = setTimeout(() => over.abort(), timeoutMs);
  let obstacle: string | undefined;
  let pull: PullFailure | undefined;
  try {
    for await (const pod of followPod(
      api,
      name,
      AbortSignal.any([over.signal, ...(signal ? [signal] : [])]),
    )) {
      const failure = startFailureOf(pod);
      if (failure) throw new WritError('provision_failed', failure);
      if (pod && isStarted(pod)) return pod;
      obstacle = pod && waitingFor(pod);
      if (obstacle) {
        progress?.(`Waiting for a node: ${obstacle}`);
        await onNoRoom?.();
      }
      pull = pod && pullFailureOf(pod);
      if (pull?.isFinal) break;
      if (pull) progress?.(`Pulling ${pull.image} again: ${pull.reason}`);
    }
  } finally {
    clearTimeout(timer);
  }
  signal?.throwIfAborted();
  if (pull)
    throw new WritError(
      'provision_failed',
      `Image ${pull.image} could not be pulled (${pull.reason}). Check its name, or add its login to sandbox.kubernetes.imagePullSecrets.`,
    );
  const late = `The pod did not start within ${formatSeconds(timeoutMs)}`;
  throw new WritError(
    'provision_failed',
    obstacle
      ? `${late}, because no node takes it (${obstacle}). Lower resourceBudget, or add a node.`
      : `${late}. Read \`kubectl events -n ${api.namespace} --for pod/${name}\`, or raise sandbox.kubernetes.startTimeout for a large image.`,
  );
}
