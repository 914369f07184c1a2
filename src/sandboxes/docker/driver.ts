import { existsSync, mkdirSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import type Docker from 'dockerode';
import { SOCKET_FOLDER } from '../../guest/network/messages.js';
import { RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { WRITABLE_PATHS } from '../../shared/fields.js';
import type { Manifest } from '../../shared/record.js';
import { readState, writeState } from '../../stores/private-file.js';
import { AgentDriver } from '../agent/driver.js';
import type { Diagnosis } from '../diagnosis.js';
import type { ProviderFeature, SandboxDriver } from '../driver.js';
import { sandboxLost } from '../errors.js';
import { Inspection } from '../inspection.js';
import type { Mount, ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import { containerName, SANDBOX_LABEL, sandboxContainer, workspaceVolume } from './containers.js';
import { attach, stdioOf, tolerate } from './engine.js';
import { digestOf, ensureImage } from './images.js';
import { type DockerSettings, type Engine, inspectEngine, noAnswer } from './inspect-engine.js';
import { RuntimeVolume } from './runtime-volume.js';

/** What a sandbox's container is made from, besides the manifest. */
interface Origin {
  image: Docker.ImageInspectInfo;
  networkOf?: string;
}

/** Sandboxes that are one container each, with the agent as its first process. */
export class DockerDriver extends AgentDriver implements SandboxDriver {
  readonly name = 'docker';
  readonly features: ProviderFeature[] = ['images', 'sharedPids'];
  readonly #engine = new Inspection<Engine>(() => inspectEngine(this.settings));
  #runtime?: RuntimeVolume;
  /** By id, the sandboxes that are being created: their manifests, and where the progress of a pull goes. */
  readonly #creating = new Map<string, { manifest: Manifest; progressOptions: ProgressOptions }>();

  constructor(private readonly settings: DockerSettings) {
    super(settings.stateFolder);
  }

  async diagnose(): Promise<Diagnosis> {
    const engine = await this.#engine.result();
    if ('severity' in engine) return { details: [], problems: [engine] };
    const problem = await engine.docker.ping().then(
      () => undefined,
      (error) => noAnswer(engine.address, error),
    );
    if (problem) return { details: [], problems: [problem] };
    return {
      isolation: this.settings.isolation,
      details: [
        `version ${engine.version} at ${engine.address.host}`,
        `runtime ${engine.runtime}, ${engine.cgroup}`,
      ],
      problems: [],
    };
  }

  /** A container cannot gain a mount, so it is removed, and `openStream` makes another on the same volumes. */
  override async setMounts(id: string, mounts: Mount[]): Promise<Manifest> {
    const manifest = await super.setMounts(id, mounts);
    await (await this.#container(id)).remove({ force: true, v: true }).catch(tolerate(404));
    this.disconnect(id);
    await this.agent(id);
    return manifest;
  }

  protected async createSandbox(
    id: string,
    { budget, imageRef, networkOf }: SandboxSpec,
    progressOptions: ProgressOptions,
  ): Promise<Manifest> {
    const { docker, runtime, cgroup, cpus, version, kernel } = await this.#engine.required();
    const reference = imageRef ?? this.settings.image;
    const image = await ensureImage(docker, reference, progressOptions);
    // Record the image's id, so that the sandbox keeps its image even if the tag is moved.
    writeState(this.#originFile(id), { image, networkOf } satisfies Origin);
    const manifest: Manifest = {
      provider: this.name,
      providerVersion: version,
      isolation: this.settings.isolation,
      os: image.Os,
      architecture: image.Architecture,
      kernel,
      image: { reference, digest: digestOf(image), pinned: image.RepoDigests?.[0] ?? image.Id, runtime },
      mounts: [{ path: '/', writable: false }, ...WRITABLE_PATHS.map((path) => ({ path, writable: true }))],
      network: 'none',
      sharesLimits: true,
      limits: {
        cpu: { value: Math.min(budget.cpu, cpus), enforcedBy: cgroup },
        memoryMb: { value: budget.memoryMb, enforcedBy: cgroup },
        pids: { value: budget.pids, enforcedBy: cgroup },
        diskMb: { value: budget.diskMb, enforcedBy: 'watchdog' },
        outputMb: { value: this.settings.maxOutputMb, enforcedBy: 'watchdog' },
      },
    };

    await this.#createContainer(id, manifest);
    this.#creating.set(id, { manifest, progressOptions });
    try {
      await this.agent(id);
    } catch (cause) {
      if (cause instanceof WritError) throw cause;
      const message = `The container of ${reference} did not start (${messageOf(cause).trim()}). Run \`writ doctor\`.`;
      throw new WritError('provision_failed', message, { cause });
    } finally {
      this.#creating.delete(id);
    }
    return manifest;
  }

  /** Starts the container if it has stopped, as after a reboot, and makes it again if only its volumes are left. */
  protected async openStream(id: string): Promise<Duplex> {
    const { docker } = await this.#engine.required();
    const { networkOf } = this.#originOf(id);
    if (networkOf) await this.agent(networkOf);
    const container = await this.#container(id);
    const { manifest, progressOptions = {} } = this.#creating.get(id) ?? {};
    const attachAndStart = async (): Promise<Duplex> => {
      const socket = await attach(container, { stdin: true });
      try {
        await container.start().catch(tolerate(304));
      } catch (error) {
        socket.destroy();
        throw error;
      }
      return stdioOf(socket);
    };
    const orInstall = async (error: unknown): Promise<Duplex> => {
      if (!messageOf(error).includes(RUNTIME_FOLDER)) throw error;
      await this.#runtimeVolume.fill(docker, progressOptions);
      return attachAndStart();
    };
    // The engine may have lost sight of the socket's folder, as Docker Desktop can in a reboot.
    const orWithoutSocket = async (error: unknown): Promise<Duplex> => {
      if (![SOCKET_FOLDER, this.#socketFolder(id)].some((path) => messageOf(error).includes(path)))
        throw error;
      await container.remove({ v: true });
      await this.#createContainer(id, manifest ?? this.requireManifest(id), { hasSocket: false });
      return attachAndStart().catch(orInstall);
    };
    const start = (): Promise<Duplex> => attachAndStart().catch(orInstall).catch(orWithoutSocket);
    const existing = await start().catch(tolerate(404));
    if (existing) return existing;
    if (!(await docker.getVolume(workspaceVolume(id)).inspect().catch(tolerate(404)))) throw sandboxLost(id);
    // `docker system prune --all` removes a stopped container and its image, and leaves the volumes.
    const { Id, RepoDigests } = this.#originOf(id).image;
    if (RepoDigests?.[0] && !(await docker.getImage(Id).inspect().catch(tolerate(404))))
      await ensureImage(docker, RepoDigests[0], {});
    await this.#createContainer(id, this.requireManifest(id));
    return start();
  }

  protected override socketFolderOf(id: string): string | undefined {
    return existsSync(this.#socketFolder(id)) ? this.#socketFolder(id) : undefined;
  }

  protected async stopAgent(id: string): Promise<void> {
    await (await this.#container(id)).kill().catch(tolerate(404, 409));
  }

  /** A container may be unable to start again, as when its image has been pruned. */
  protected override async isAgentStopped(id: string): Promise<boolean> {
    const container = await (await this.#container(id)).inspect().catch(tolerate(404));
    return !container?.State.Running;
  }

  protected async removeSandbox(id: string): Promise<void> {
    const { docker } = await this.#engine.required();
    const filters = { label: [`${SANDBOX_LABEL}=${id}`] };
    const containers = await docker.listContainers({ all: true, filters });
    await Promise.all(
      containers.map(({ Id }) =>
        docker.getContainer(Id).remove({ force: true, v: true }).catch(tolerate(404)),
      ),
    );
    const { Volumes } = await docker.listVolumes({ filters });
    await Promise.all(
      (Volumes ?? []).map(({ Name }) => docker.getVolume(Name).remove().catch(tolerate(404))),
    );
    await rm(this.folderOf(id), { recursive: true, force: true });
  }

  protected async docker(): Promise<Docker> {
    return (await this.#engine.required()).docker;
  }

  /** The name of the container whose network a sandbox's new container joins, if it gets none of its own. */
  protected async networkContainerOf(id: string): Promise<string | undefined> {
    const { networkOf } = this.#originOf(id);
    return networkOf && containerName(networkOf);
  }

  async #createContainer(id: string, { limits, image }: Manifest, { hasSocket = true } = {}): Promise<void> {
    const { docker, runtime, isLocal } = await this.#engine.required();
    const workspaceMounts = this.workspaceMountsOf(id);
    const options = {
      image: this.#originOf(id).image,
      networkOf: await this.networkContainerOf(id),
      runtime: image?.runtime ?? runtime,
      runtimeVolume: this.#runtimeVolume.name,
      limits,
      variables: this.agentVariables(id, limits),
      workspaceMounts,
      workspaceSource:
        workspaceMounts.length > 0
          ? (await docker.getVolume(workspaceVolume(id)).inspect()).Mountpoint
          : undefined,
    };
    const socketFolder = this.#socketFolder(id);
    if (isLocal && hasSocket) {
      mkdirSync(socketFolder, { recursive: true, mode: 0o700 });
      // An engine refuses a folder that it cannot see, as when the worker runs in a container itself.
      if (
        await docker
          .createContainer(sandboxContainer(id, { ...options, socketFolder }))
          .catch(tolerate(400, 403, 500))
      )
        return;
    }
    await rm(socketFolder, { recursive: true, force: true });
    await docker.createContainer(sandboxContainer(id, options));
  }

  #socketFolder(id: string): string {
    return join(this.folderOf(id), 'socket');
  }

  get #runtimeVolume(): RuntimeVolume {
    this.#runtime ??= new RuntimeVolume(this.settings);
    return this.#runtime;
  }

  async #container(id: string): Promise<Docker.Container> {
    return (await this.docker()).getContainer(containerName(id));
  }

  #originOf(id: string): Origin {
    const origin = readState<Origin>(this.#originFile(id));
    if (origin) return origin;
    throw sandboxLost(id);
  }

  #originFile(id: string): string {
    return join(this.folderOf(id), 'image.json');
  }
}
