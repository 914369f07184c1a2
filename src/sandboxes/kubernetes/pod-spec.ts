import { randomBytes } from 'node:crypto';
import type { V1Affinity, V1Container, V1ResourceRequirements, V1VolumeMount } from '@kubernetes/client-node';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { NAME_SERVER } from '../../guest/network/endpoint.js';
import { TRUST_FOLDER } from '../../guest/network/trust-stores.js';
import { RUNTIME_FOLDER, UTILITIES } from '../../guest/protocol/messages.js';
import type { Budget } from '../../request/environment.js';
import { WRITABLE_PATHS } from '../../shared/fields.js';
import { MiB } from '../../shared/limits.js';
import { AGENT_COMMAND, AGENT_MEMORY_BYTES } from '../agent/runtime.js';
import { INPUTS } from '../launcher.js';
import type { Mount } from '../sandbox-spec.js';
import type { Labels } from './labels.js';
import type { Pod } from './pods.js';
import { helperResources, restrictedContainer, restrictedPod } from './restricted.js';

export const CONTAINER = { sandbox: 'sandbox', setup: 'setup', relay: 'relay', fill: 'fill' };
/** The agent's loopback port. It is above the ports that Linux gives to clients. */
export const AGENT_PORT = 61_999;
/** Where Writ's own containers see the volume that holds all the writable folders. */
export const FILES = '/.writ-files';
/** The `fill` container ends once this file exists. */
export const FILLED = `${FILES}/filled`;
/** Has BusyBox before the agent is installed. */
export const BOOT = `${RUNTIME_FOLDER}/boot`;

/** On cgroup v2 the kernel kills a whole container, so the agent's watchdog needs room to act first. */
const MEMORY_HEADROOM_MB = 256;
/** The agent's runtime, and the overshoot of the disk watchdog. */
const DISK_HEADROOM_MB = 512;
const FOREVER = 'exec sleep 2147483647';
/** Kubernetes mounts a writable file here, and copies it into the pod's status. A workload cannot enter the folder. */
const TERMINATION_LOG = `${BOOT}/closed/log`;

export interface PodOptions {
  name: string;
  labels: Labels;
  image: string;
  budget: Pick<Budget, 'cpu' | 'memoryMb' | 'diskMb'>;
  variables: Record<string, string>;
  /** With these, the pod waits in its `fill` container until the worker has sent the files that they name. */
  mounts?: Mount[];
  /** The node that the pod must run on, because no other may have its image. */
  node?: string;
  /** Kubernetes stops the pod after this time. */
  lifetimeSeconds?: number;
}

export const podNameFor = (id: string): string =>
  `writ-${id
    .toLowerCase()
    .replace(/[^a-z\d]+/g, '-')
    .slice(0, 44)}-${randomBytes(3).toString('hex')}`;

/**
 * A sandbox's pod. The kubelet starts its containers in order, and waits for each `postStart` hook, which saves the
 * second or two that an init container would take.
 */
export function sandboxPod(config: KubernetesConfig, options: PodOptions): Pod {
  const base = restrictedPod(config);
  return {
    metadata: { name: options.name, labels: options.labels },
    spec: {
      ...base,
      runtimeClassName: config.runtimeClass,
      activeDeadlineSeconds: options.lifetimeSeconds,
      affinity: options.node ? onNode(options.node) : undefined,
      hostname: 'writ',
      dnsPolicy: 'None',
      dnsConfig: { nameservers: [NAME_SERVER] },
      securityContext: {
        ...base.securityContext,
        sysctls: [{ name: 'net.ipv4.ip_unprivileged_port_start', value: '0' }],
      },
      initContainers: options.mounts && [fillContainer(config)],
      containers: [setupContainer(config), relayContainer(config), sandboxContainer(config, options)],
      volumes: [
        { name: 'runtime', emptyDir: {} },
        { name: 'files', emptyDir: {} },
        { name: 'trust', emptyDir: {} },
      ],
    },
  };
}

const onNode = (name: string): V1Affinity => ({
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [{ matchFields: [{ key: 'metadata.name', operator: 'In', values: [name] }] }],
    },
  },
});

const runtimeMount: V1VolumeMount = { name: 'runtime', mountPath: RUNTIME_FOLDER };
const filesMount: V1VolumeMount = { name: 'files', mountPath: FILES };

function fillContainer({ helperImage }: KubernetesConfig): V1Container {
  return {
    ...restrictedContainer(CONTAINER.fill, helperImage),
    command: ['/bin/sh', '-c', `until [ -e ${FILLED} ]; do sleep 0.05; done`],
    volumeMounts: [filesMount],
    resources: helperResources(256),
  };
}

/** The worker probes the network and installs the agent from this container, while the others start. */
function setupContainer({ relayImage }: KubernetesConfig): V1Container {
  return {
    ...restrictedContainer(CONTAINER.setup, relayImage),
    command: ['/bin/sh', '-c', FOREVER],
    env: [
      { name: 'NODE_ADDRESSES', valueFrom: { fieldRef: { fieldPath: 'status.hostIPs' } } },
      { name: 'POD_ADDRESSES', valueFrom: { fieldRef: { fieldPath: 'status.podIPs' } } },
    ],
    volumeMounts: [runtimeMount],
    resources: helperResources(256),
  };
}

/** Has a PID namespace of its own, so a workload cannot end the worker's connection to the agent. */
function relayContainer({ helperImage }: KubernetesConfig): V1Container {
  // The workload must own its folders, as git requires, and the top of a volume belongs to root.
  const folders = [...WRITABLE_PATHS, INPUTS].map((path) => FILES + path).join(' ');
  const prepare = `umask 022; mkdir -p ${folders} ${BOOT}/closed; chmod 1777 ${FILES}/tmp
: >${TERMINATION_LOG}; chmod 0 ${BOOT}/closed; cp /bin/busybox ${BOOT}/draft; mv ${BOOT}/draft ${BOOT}/busybox`;
  return {
    ...restrictedContainer(CONTAINER.relay, helperImage),
    command: ['/bin/sh', '-c', FOREVER],
    lifecycle: { postStart: { exec: { command: ['/bin/sh', '-ec', prepare] } } },
    volumeMounts: [runtimeMount, filesMount],
    resources: helperResources(64),
  };
}

function sandboxContainer(config: KubernetesConfig, options: PodOptions): V1Container {
  const { image, budget, variables, mounts = [] } = options;
  const start = `until [ -e ${AGENT_COMMAND[0]} ]; do ${BOOT}/busybox sleep 0.02; done
unset $(${UTILITIES}/env | ${UTILITIES}/grep -Eo '^KUBERNETES_(SERVICE|PORT)[A-Z0-9_]*')
exec ${AGENT_COMMAND.join(' ')}`;
  const writable = [...WRITABLE_PATHS, INPUTS]
    .filter((path) => !mounts.some((mount) => mount.path === path))
    .map((path) => ({ path, writable: true }));
  return {
    ...restrictedContainer(CONTAINER.sandbox, image),
    command: [`${BOOT}/busybox`, 'sh', '-c', start],
    workingDir: '/',
    env: Object.entries(variables).map(([name, value]) => ({ name, value })),
    terminationMessagePath: TERMINATION_LOG,
    volumeMounts: [
      { ...runtimeMount, readOnly: true },
      { name: 'trust', mountPath: TRUST_FOLDER },
      ...[...writable, ...mounts].map(({ path, writable }) => ({
        name: 'files',
        mountPath: path,
        subPath: path.slice(1),
        readOnly: !writable,
      })),
    ],
    resources: resourcesOf(budget, config.requestShare),
  };
}

/** The memory and disk limits are backstops: passing one ends the whole pod. The agent enforces the budget itself. */
function resourcesOf(
  { cpu, memoryMb, diskMb }: PodOptions['budget'],
  share: KubernetesConfig['requestShare'],
): V1ResourceRequirements {
  const withAgentMb = memoryMb + AGENT_MEMORY_BYTES / MiB;
  const quantities = (cores: number, memory: number, disk: number): Record<string, string> => ({
    cpu: `${Math.max(1, Math.round(cores * 1000))}m`,
    memory: `${Math.ceil(memory)}Mi`,
    'ephemeral-storage': `${Math.ceil(disk)}Mi`,
  });
  return {
    requests: quantities(cpu * share.cpu, withAgentMb * share.memory, diskMb * share.disk),
    // A process's input may be as large as the disk budget.
    limits: quantities(cpu, withAgentMb + MEMORY_HEADROOM_MB, 2 * diskMb + DISK_HEADROOM_MB),
  };
}
