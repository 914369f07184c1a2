import { setTimeout as sleep } from 'node:timers/promises';
import type { V1Pod } from '@kubernetes/client-node';
import { messageOf, WritError } from '../../shared/errors.js';
import { formatSeconds } from '../../shared/text.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import { ApiError, type KubernetesApi, type List, tolerate } from './api.js';
import type { Labels } from './labels.js';
import { startFailureOf, waitingFor } from './pod-status.js';

const RETRY_MS = 500;
const CREATE_TRIES = 5;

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

/** Throws `provision_failed` if the cluster refuses the pod. */
export async function createPod(api: KubernetesApi, pod: Pod): Promise<Pod> {
  for (let tries = 1; ; tries++) {
    try {
      return await api.call<Pod>('POST', api.pods, pod);
    } catch (cause) {
      // Pods that are created together can conflict over a quota's count. None is created by such a try.
      if (cause instanceof ApiError && [409, 429].includes(cause.status) && tries < CREATE_TRIES) {
        await sleep(Math.random() * RETRY_MS);
        continue;
      }
      const reason = messageOf(cause).replace(/^pods "[^"]*" is forbidden: /, '');
      throw new WritError(
        'provision_failed',
        reason.startsWith('exceeded quota')
          ? `The namespace ${api.namespace} has no room for another pod (${reason}). Wait for other sandboxes to end, lower resourceBudget, or raise the ResourceQuota.`
          : `Kubernetes did not create the pod (${reason}). Run \`writ doctor\`.`,
        { cause },
      );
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
  { signal, progress, timeoutMs }: ProgressOptions & { timeoutMs: number },
): Promise<Pod> {
  const over = new AbortController();
  const timer = setTimeout(() => over.abort(), timeoutMs);
  let obstacle: string | undefined;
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
      if (obstacle) progress?.(`Waiting for a node: ${obstacle}`);
    }
  } finally {
    clearTimeout(timer);
  }
  signal?.throwIfAborted();
  const late = `The pod did not start within ${formatSeconds(timeoutMs)}`;
  throw new WritError(
    'provision_failed',
    obstacle
      ? `${late}, because no node takes it (${obstacle}). Lower resourceBudget, or add a node.`
      : `${late}. Read \`kubectl events -n ${api.namespace} --for pod/${name}\`, or raise sandbox.kubernetes.startTimeout for a large image.`,
  );
}
