import { readFileSync } from 'node:fs';
import type Docker from 'dockerode';
import { SANDBOX_HOME, WORKSPACE, WRITABLE_PATHS } from '../../shared/fields.js';
import { MiB } from '../../shared/limits.js';
import type { Manifest } from '../../shared/record.js';
import { INPUTS, LAUNCHER } from '../launcher.js';
import { hasOpenInput, type ProcessSpec } from '../process-spec.js';
import { type Mount, SANDBOX_UID } from '../sandbox-spec.js';

export const SANDBOX_LABEL = 'writ.sandbox';
export const SANDBOX_USER = `${SANDBOX_UID}:${SANDBOX_UID}`;
/** Where an action's container sees the helper image's static BusyBox. */
export const UTILITIES = '/.writ-utilities';

const volumes = { workspace: WORKSPACE, home: SANDBOX_HOME, tmp: '/tmp' };

export const holderName = (id: string): string => `writ-${id}`;
export const actionName = (id: string, name: string): string => `writ-${id}.${name}`;
export const workspaceVolume = (id: string): string => `writ-${id}-workspace`;
export const volumeNames = (id: string): string[] =>
  [...Object.keys(volumes), 'utilities'].map((volume) => `writ-${id}-${volume}`);

/** Without a `volume` name, this mounts an anonymous volume that is removed with its container. */
function mount(
  id: string,
  volume: string | undefined,
  Target: string,
  options: { copy?: boolean; readOnly?: boolean } = {},
): Docker.MountSettings {
  return {
    Type: 'volume',
    Source: volume ? `writ-${id}-${volume}` : '',
    Target,
    ReadOnly: options.readOnly ?? false,
    VolumeOptions: {
      NoCopy: !options.copy,
      Labels: { [SANDBOX_LABEL]: id },
      DriverConfig: { Name: 'local', Options: {} },
    },
  };
}

/** The security settings and volumes that all of a sandbox's containers have. */
function confined(id: string, runtime: string, mounts: Docker.MountSettings[]): Docker.HostConfig {
  const own = Object.entries(volumes).filter(([, path]) => !mounts.some(({ Target }) => Target === path));
  return {
    Runtime: runtime,
    ReadonlyRootfs: true,
    CapDrop: ['ALL'],
    SecurityOpt: ['no-new-privileges'],
    Init: false,
    // Turn off Docker's logging, which alters bytes and keeps an unbounded copy. The supervisor saves the
    // output instead.
    LogConfig: { Type: 'none', Config: {} },
    Mounts: [...own.map(([volume, path]) => mount(id, volume, path)), ...mounts],
  };
}

/**
 * The idle container that keeps a sandbox's network and volumes alive, and runs Writ's helper scripts. No
 * workload runs there.
 */
export function holderContainer(
  id: string,
  helperImage: string,
  runtime: string,
): Docker.ContainerCreateOptions {
  return {
    name: holderName(id),
    Image: helperImage,
    Entrypoint: ['/bin/sleep', '2147483647'],
    Hostname: 'writ',
    Labels: { [SANDBOX_LABEL]: id },
    HostConfig: {
      // Docker fills this new volume from the helper image's /bin. Action containers mount the volume to get
      // BusyBox.
      ...confined(id, runtime, [mount(id, 'utilities', '/bin', { copy: true, readOnly: true })]),
      // Writ's scripts need these capabilities to restore a snapshot's owners, modes and times.
      CapAdd: ['CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID'],
      NetworkMode: 'none',
    },
  };
}

/** The container that relays connections to the worker. It shares the sandbox's network, and none of its volumes. */
export function relayContainer(
  id: string,
  port: number,
  image: string,
  runtime: string,
): Docker.ContainerCreateOptions & { name: string } {
  return {
    name: actionName(id, `relay-${port}`),
    Image: image,
    Entrypoint: [
      'node',
      '-e',
      readFileSync(new URL('./relay-main.cjs', import.meta.url), 'utf8'),
      String(port),
    ],
    User: SANDBOX_USER,
    OpenStdin: true,
    StdinOnce: true,
    Healthcheck: { Test: ['NONE'] },
    Labels: { [SANDBOX_LABEL]: id },
    HostConfig: {
      ...confined(id, runtime, []),
      Mounts: [],
      NetworkMode: `container:${holderName(id)}`,
      Memory: 512 * MiB,
      MemorySwap: 512 * MiB,
    },
  };
}

export interface ActionContainerOptions {
  image: Docker.ImageInspectInfo;
  runtime: string;
  limits: Manifest['limits'];
  /** The id of the sandbox whose network the container joins. */
  networkOf: string;
  workspaceMounts: Mount[];
  /** The workspace's path on the engine's machine, for bind mounts. Not every engine can mount part of a volume. */
  workspaceSource?: string;
}

/** The container that runs one process of a sandbox. */
export function actionContainer(
  id: string,
  name: string,
  spec: ProcessSpec,
  options: ActionContainerOptions,
): Docker.ContainerCreateOptions {
  const { image, runtime, networkOf, workspaceMounts, workspaceSource } = options;
  const { cpu, memoryMb, diskMb, pids } = options.limits;
  // An image's VOLUME paths become tmpfs mounts, since a volume would give disk space that no limit covers.
  const declared = Object.keys(image.Config?.Volumes ?? {}).filter(
    (path) => !WRITABLE_PATHS.includes(path.replace(/\/+$/, '')),
  );
  const rlimit = (Name: string, value: number): Docker.Ulimit => ({ Name, Soft: value, Hard: value });
  return {
    name: actionName(id, name),
    Image: image.Id,
    Entrypoint: [`${UTILITIES}/sh`, LAUNCHER],
    User: SANDBOX_USER,
    OpenStdin: hasOpenInput(spec),
    StdinOnce: hasOpenInput(spec),
    Tty: spec.terminal !== undefined,
    WorkingDir: '/',
    Env: [`HOME=${SANDBOX_HOME}`, 'USER=writ'],
    Healthcheck: { Test: ['NONE'] },
    Labels: { [SANDBOX_LABEL]: id },
    HostConfig: {
      ...confined(id, runtime, [
        mount(id, 'utilities', UTILITIES, { readOnly: true }),
        mount(id, undefined, INPUTS),
        ...workspaceMounts.map(
          ({ path, writable }): Docker.MountSettings => ({
            Type: 'bind',
            Source: workspaceSource + path.slice(WORKSPACE.length),
            Target: path,
            ReadOnly: !writable,
          }),
        ),
      ]),
      Tmpfs: Object.fromEntries(declared.map((path) => [path, 'mode=1777'])),
      NetworkMode: `container:${holderName(networkOf)}`,
      NanoCpus: Math.round(cpu.value * 1e9),
      Memory: memoryMb.value * MiB,
      MemorySwap: memoryMb.value * MiB,
      // Add one for Writ's launcher script, so that it does not use up the workload's budget.
      PidsLimit: pids.value + 1,
      Ulimits: [rlimit('core', 0), rlimit('fsize', diskMb.value * MiB)],
    },
  };
}
