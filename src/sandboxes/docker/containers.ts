import type Docker from 'dockerode';
import { NAME_SERVER } from '../../guest/network/endpoint.js';
import { SOCKET_FOLDER } from '../../guest/network/messages.js';
import { TRUST_FOLDER } from '../../guest/network/trust-stores.js';
import { RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
import { SANDBOX_HOME, WORKSPACE } from '../../shared/fields.js';
import { MiB } from '../../shared/limits.js';
import type { Manifest } from '../../shared/record.js';
import { AGENT_COMMAND, AGENT_MEMORY_BYTES, AGENT_TASKS } from '../agent/runtime.js';
import { INPUTS } from '../launcher.js';
import { type Mount, SANDBOX_UID } from '../sandbox-spec.js';

export const SANDBOX_LABEL = 'writ.sandbox';
export const RUNTIME_LABEL = 'writ.runtime';

/** The agent starts workloads as another user, and saves and restores their files. A workload has no capability. */
const AGENT_CAPABILITIES = [
  'SETUID',
  'SETGID',
  'SETPCAP',
  'KILL',
  'CHOWN',
  'DAC_OVERRIDE',
  'FOWNER',
  'FSETID',
];

/** Loopback alone, on which the agent is the name server, and any port can be bound. */
const OWN_NETWORK: Docker.HostConfig = {
  NetworkMode: 'none',
  // Without this, a tool that looks up its own host's name, as git and Java do, would be recorded as blocked.
  ExtraHosts: ['writ:127.0.0.1'],
  Dns: [NAME_SERVER],
  DnsSearch: ['.'],
  DnsOptions: ['ndots:1'],
  Sysctls: { 'net.ipv4.ip_unprivileged_port_start': '0' },
};

const volumes = { workspace: WORKSPACE, home: SANDBOX_HOME, tmp: '/tmp' };

export const containerName = (id: string): string => `writ-sandbox-${id}`;
export const workspaceVolume = (id: string): string => `writ-${id}-workspace`;

/** Without a name, this mounts an anonymous volume that is removed with its container. */
export function volumeMount(
  name: string,
  Target: string,
  Labels: Record<string, string>,
  ReadOnly = false,
): Docker.MountSettings {
  return {
    Type: 'volume',
    Source: name,
    Target,
    ReadOnly,
    VolumeOptions: { NoCopy: true, Labels, DriverConfig: { Name: 'local', Options: {} } },
  };
}

export interface ContainerOptions {
  image: Docker.ImageInspectInfo;
  runtime: string;
  /** The volume with the agent's runtime. */
  runtimeVolume: string;
  limits: Manifest['limits'];
  variables: Record<string, string>;
  /** The name of another container, whose network this one joins. */
  networkOf?: string;
  workspaceMounts: Mount[];
  /** The workspace's path on the engine's machine, for bind mounts. Not every engine can mount part of a volume. */
  workspaceSource?: string;
  /** A folder of the worker's, for the Unix socket that carries the sandbox's network. */
  socketFolder?: string;
}

/** The one container of a sandbox. Its files are in named volumes, which outlive it. */
export function sandboxContainer(id: string, options: ContainerOptions): Docker.ContainerCreateOptions {
  const { image, runtime, runtimeVolume, variables, networkOf, workspaceMounts, workspaceSource } = options;
  const {
    limits: { cpu, memoryMb, pids },
    socketFolder,
  } = options;
  const Labels = { [SANDBOX_LABEL]: id };
  const binds = workspaceMounts.map(
    ({ path, writable }): Docker.MountSettings => ({
      Type: 'bind',
      Source: workspaceSource + path.slice(WORKSPACE.length),
      Target: path,
      ReadOnly: !writable,
    }),
  );
  const Mounts = [
    ...Object.entries(volumes)
      .filter(([, path]) => !binds.some(({ Target }) => Target === path))
      .map(([volume, path]) => volumeMount(`writ-${id}-${volume}`, path, Labels)),
    volumeMount('', INPUTS, Labels),
    volumeMount(runtimeVolume, RUNTIME_FOLDER, { [RUNTIME_LABEL]: '' }, true),
    ...binds,
    ...(socketFolder
      ? [{ Type: 'bind', Source: socketFolder, Target: SOCKET_FOLDER, ReadOnly: true } as const]
      : []),
  ];
  // An image's VOLUME paths become tmpfs mounts, since a volume would give disk space that no limit covers.
  const declared = Object.keys(image.Config?.Volumes ?? {}).filter(
    (path) => !Mounts.some(({ Target }) => Target === path.replace(/\/+$/, '')),
  );
  const memoryBytes = memoryMb.value * MiB + AGENT_MEMORY_BYTES;
  return {
    name: containerName(id),
    Image: image.Id,
    Entrypoint: AGENT_COMMAND,
    User: `0:${SANDBOX_UID}`,
    Hostname: networkOf ? undefined : 'writ',
    // The agent's stdin stays open from one worker's attach to the next.
    OpenStdin: true,
    StdinOnce: false,
    // The agent handles no signal, so `docker stop` would wait in vain.
    StopSignal: 'SIGKILL',
    WorkingDir: '/',
    Env: Object.entries(variables).map((variable) => variable.join('=')),
    Healthcheck: { Test: ['NONE'] },
    Labels,
    HostConfig: {
      Runtime: runtime,
      ReadonlyRootfs: true,
      CapDrop: ['ALL'],
      CapAdd: AGENT_CAPABILITIES,
      SecurityOpt: ['no-new-privileges'],
      Init: false,
      // The agent's stdout carries output and traffic, of which Docker must keep no copy.
      LogConfig: { Type: 'none', Config: {} },
      Mounts,
      Tmpfs: {
        ...Object.fromEntries(declared.map((path) => [path, 'mode=1777'])),
        [TRUST_FOLDER]: 'mode=755,size=64k',
      },
      ...(networkOf ? { NetworkMode: `container:${networkOf}` } : OWN_NETWORK),
      NanoCpus: Math.round(cpu.value * 1e9),
      Memory: memoryBytes,
      MemorySwap: memoryBytes,
      PidsLimit: pids.value + AGENT_TASKS,
      Ulimits: [{ Name: 'core', Soft: 0, Hard: 0 }],
    },
  };
}
