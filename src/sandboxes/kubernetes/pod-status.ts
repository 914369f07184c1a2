import type { V1ContainerStatus, V1Pod, V1PodCondition } from '@kubernetes/client-node';
import { oneLine } from '../../shared/text.js';

// These functions put a pod's status into words. Each takes undefined for a pod that no longer exists.

const PULL_FAILURES = ['ErrImagePull', 'ImagePullBackOff', 'RegistryUnavailable'];
const NEVER_PULLED = ['ErrImageNeverPull', 'InvalidImageName'];
/** What runtimes and registries say when another try would fail too. */
const FINAL_PULL_FAILURE =
  /not found|manifest unknown|name unknown|denied|unauthorized|forbidden|no basic auth|no such host|no match for platform|no matching manifest/i;
const CREATE_FAILURES = ['CreateContainerConfigError', 'CreateContainerError', 'RunContainerError'];

/** By the reason of the condition `DisruptionTarget`. */
const DISRUPTIONS: Record<string, string> = {
  EvictionByEvictionAPI: 'was evicted, as when its node is drained',
  PreemptionByScheduler: 'was evicted to make room for a pod with a higher priority',
  DeletionByTaintManager: 'was evicted because its node is unhealthy or tainted',
  DeletionByPodGC: 'was deleted because its node no longer exists',
};

const conditionOf = (pod: V1Pod, type: string): V1PodCondition | undefined =>
  pod.status?.conditions?.find((condition) => condition.type === type);

export const containersOf = ({ status }: V1Pod): V1ContainerStatus[] => [
  ...(status?.initContainerStatuses ?? []),
  ...(status?.containerStatuses ?? []),
];

const detail = (...parts: (string | undefined)[]): string => oneLine(parts.filter(Boolean).join(': '), 400);

export const isReady = (pod: V1Pod): boolean => conditionOf(pod, 'Ready')?.status === 'True';

/** Why the scheduler has found no node for the pod so far. */
export function waitingFor(pod: V1Pod): string | undefined {
  const scheduled = conditionOf(pod, 'PodScheduled');
  return scheduled?.status === 'False'
    ? detail(scheduled.message?.replace(/\.? (no new claims|preemption:).*/, ''))
    : undefined;
}

export interface PullFailure {
  image: string;
  reason: string;
  /** False if the kubelet's next try may succeed, as after a rate limit or a time-out. */
  isFinal: boolean;
}

export function pullFailureOf(pod: V1Pod): PullFailure | undefined {
  const failures = containersOf(pod).flatMap(({ image, state }) => {
    const { reason = '', message = reason } = state?.waiting ?? {};
    const isFinal = NEVER_PULLED.includes(reason) || FINAL_PULL_FAILURE.test(message.replaceAll(image, ''));
    return [...PULL_FAILURES, ...NEVER_PULLED].includes(reason)
      ? { image, reason: detail(message), isFinal }
      : [];
  });
  return failures.find(({ isFinal }) => isFinal) ?? failures[0];
}

/** Why a new pod will not start, and what to do about that. */
export function startFailureOf(pod: V1Pod | undefined): string | undefined {
  for (const { image, state } of pod ? containersOf(pod) : []) {
    const { reason = '', message } = state?.waiting ?? {};
    if (CREATE_FAILURES.includes(reason))
      return `Kubernetes could not start a container of ${image} (${detail(reason, message)}). Run \`writ doctor\`.`;
  }
  const end = endOf(pod);
  return end && `The pod ${end} before it was ready. Send the request again, or run \`writ doctor\`.`;
}

/** What has ended a pod, or is about to, as words that follow "The pod". Undefined for a pod that lives on. */
export function endOf(pod: V1Pod | undefined): string | undefined {
  if (!pod) return 'was deleted or evicted';
  const { reason, message, phase, containerStatuses = [], initContainerStatuses = [] } = pod.status ?? {};
  if (reason === 'Evicted') return `was evicted by its node (${detail(message)})`;
  const disruption = conditionOf(pod, 'DisruptionTarget');
  const isOver = phase === 'Failed' || phase === 'Succeeded' || pod.metadata?.deletionTimestamp !== undefined;
  if (isOver && disruption?.status === 'True')
    return DISRUPTIONS[disruption.reason ?? ''] ?? `was stopped (${detail(disruption.message)})`;
  if (pod.metadata?.deletionTimestamp) return 'was deleted';
  if (isOver && reason) return `was stopped (${detail(reason, message)})`;
  const failedInits = initContainerStatuses.filter(({ state }) => state?.terminated?.exitCode);
  for (const { name, state } of [...failedInits, ...containerStatuses]) {
    const end = state?.terminated;
    if (end?.reason === 'OOMKilled') return 'ran out of memory';
    if (end) return `lost its container "${name}" (${detail(`exit code ${end.exitCode}`, end.message)})`;
  }
  return isOver ? 'ended' : undefined;
}

/** Whether the node has reported that nothing runs in the pod any more. */
export function isConfirmedStopped(pod: V1Pod, container: string): boolean {
  const end = containersOf(pod).find(({ name }) => name === container)?.state?.terminated;
  return end !== undefined && end.reason !== 'ContainerStatusUnknown';
}
