import { readFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import type Docker from 'dockerode';
import type { TerminalSize } from '../../channels/command-fields.js';
import type { SignalName } from '../../channels/process/action.js';
import { WORKSPACE, WRITABLE_PATHS } from '../../shared/fields.js';
import { MiB } from '../../shared/limits.js';
import type { Manifest } from '../../shared/record.js';
import { readState, writeState } from '../../stores/private-file.js';
import type { Accept, Listener } from '../connections.js';
import { contentOf } from '../content.js';
import type { Diagnosis } from '../diagnosis.js';
import type { SandboxDriver } from '../driver.js';
import { sandboxLost } from '../errors.js';
import { Inspection } from '../inspection.js';
import { INPUTS, launchFiles } from '../launcher.js';
import { hasOpenInput, limitsWithin, type ProcessSetup, type ProcessSpec } from '../process-spec.js';
import type { ProcessEnd } from '../process-state.js';
import type { ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import { SupervisedDriver, type SupervisorCommand } from '../supervised/driver.js';
import type { ToolRun, ToolSpec } from '../tool-run.js';
import { drain, packFiles } from '../transfer.js';
import {
  actionContainer,
  actionName,
  holderContainer,
  holderName,
  relayContainer,
  SANDBOX_LABEL,
  SANDBOX_USER,
  UTILITIES,
  volumeNames,
  workspaceVolume,
} from './containers.js';
import { execute, tolerate } from './engine.js';
import { digestOf, ensureImage } from './images.js';
import { type DockerSettings, type Engine, inspectEngine, noAnswer } from './inspect-engine.js';
import { startRelay } from './relay.js';
import type { SupervisorOptions } from './supervisor.js';
import { dialThrough, processesOf } from './tree.js';

const SUPERVISOR = createRequire(import.meta.url).resolve('#docker-supervisor');

/** Sandboxes made of containers: one that holds the network and the volumes, and one for each process. */
export class DockerDriver extends SupervisedDriver implements SandboxDriver {
  readonly name = 'docker';
  readonly #engine = new Inspection<Engine>(() => inspectEngine(this.settings));

  constructor(private readonly settings: DockerSettings) {
    super(settings.stateFolder);
  }

  async diagnose(): Promise<Diagnosis> {
    const engine = await this.#engine.result();
    if ('severity' in engine) return { features: [], details: [], problems: [engine] };
    const problem = await engine.docker.ping().then(
      () => undefined,
      (error) => noAnswer(engine.address, error),
    );
    if (problem) return { features: [], details: [], problems: [problem] };
    return {
      isolation: this.settings.isolation,
      features: ['images'],
      details: [
        `version ${engine.version} at ${engine.address.host}`,
        `runtime ${engine.runtime}, ${engine.cgroup}`,
      ],
      problems: [],
    };
  }

  async tool(id: string, { script, args = [], stdin, overridePermissions }: ToolSpec): Promise<ToolRun> {
    this.requireManifest(id);
    const options = {
      Cmd: ['/bin/sh', '-c', `umask 022; ${script}`, 'sh', ...args],
      User: overridePermissions ? '0:0' : SANDBOX_USER,
      WorkingDir: WORKSPACE,
    };
    return execute(await this.#runningHolder(id), options, stdin);
  }

  proxySetup(): ProcessSetup {
    return {
      env: { NODE_USE_ENV_PROXY: '1', NODE_OPTIONS: `--require ${INPUTS}/node-preload.cjs` },
      files: { 'node-preload.cjs': contentOf(readFileSync(new URL('./node-preload.cjs', import.meta.url))) },
    };
  }

  async listen(
    id: string,
    port: number,
    accept: Accept,
    progressOptions: ProgressOptions,
  ): Promise<Listener> {
    const { docker, runtime } = await this.#engine.required();
    const image = await ensureImage(docker, this.settings.relayImage, progressOptions);
    await this.#runningHolder(id);
    return startRelay(docker, relayContainer(id, port, image.Id, runtime), accept);
  }

  async dial(id: string, port: number): Promise<Duplex> {
    return dialThrough(await this.#runningHolder(id), SANDBOX_USER, port);
  }

  protected async createSandbox(
    id: string,
    { budget, imageRef, networkOf }: SandboxSpec,
    progressOptions: ProgressOptions,
  ): Promise<Manifest> {
    const { docker, runtime, cgroup, cpus, version, kernel } = await this.#engine.required();
    const reference = imageRef ?? this.settings.image;
    const helper = await ensureImage(docker, this.settings.helperImage, progressOptions);
    const image = await ensureImage(docker, reference, progressOptions);
    // Record the image's id, so that every process of this sandbox gets the same image even if the tag is
    // moved.
    writeState(this.#imageFile(id), { image, networkOf });
    const holder = await docker.createContainer(holderContainer(id, helper.Id, runtime));
    await holder.start();
    await drain(await execute(holder, { Cmd: ['/bin/chown', SANDBOX_USER, ...WRITABLE_PATHS] }));
    return {
      provider: this.name,
      providerVersion: version,
      isolation: this.settings.isolation,
      os: image.Os,
      architecture: image.Architecture,
      kernel,
      image: { reference, digest: digestOf(image), pinned: image.RepoDigests?.[0] ?? image.Id, runtime },
      mounts: [{ path: '/', writable: false }, ...WRITABLE_PATHS.map((path) => ({ path, writable: true }))],
      network: 'none',
      limits: {
        cpu: { value: Math.min(budget.cpu, cpus), enforcedBy: cgroup },
        memoryMb: { value: budget.memoryMb, enforcedBy: cgroup },
        pids: { value: budget.pids, enforcedBy: cgroup },
        diskMb: { value: budget.diskMb, enforcedBy: 'watchdog' },
        outputMb: { value: this.settings.maxOutputMb, enforcedBy: 'watchdog' },
      },
    };
  }

  protected async stage(id: string, name: string, spec: ProcessSpec): Promise<SupervisorCommand> {
    const { docker, address, runtime } = await this.#engine.required();
    const manifest = this.requireManifest(id);
    const { image, networkOf = id } =
      readState<{ image: Docker.ImageInspectInfo; networkOf?: string }>(this.#imageFile(id)) ?? {};
    if (!image) throw sandboxLost(id);
    for (const sandboxId of new Set([id, networkOf])) await this.#runningHolder(sandboxId);
    const workspaceMounts = this.workspaceMountsOf(id);
    const options = actionContainer(id, name, spec, {
      image,
      networkOf,
      workspaceMounts,
      runtime: manifest.image?.runtime ?? runtime,
      limits: limitsWithin(manifest, spec.budget),
      workspaceSource:
        workspaceMounts.length > 0
          ? (await docker.getVolume(workspaceVolume(id)).inspect()).Mountpoint
          : undefined,
    });
    await docker.createContainer(options).catch(tolerate(409));
    // The launch files are owned by root, so the workload can read them but not change them.
    const inputs = packFiles(launchFiles(spec, UTILITIES));
    await docker.getContainer(actionName(id, name)).putArchive(inputs, { path: INPUTS });
    const supervisorOptions: SupervisorOptions = {
      engine: address,
      container: actionName(id, name),
      holder: holderName(id),
      timeoutMs: spec.timeoutMs,
      lingers: spec.lingers,
      hasOpenInput: hasOpenInput(spec),
      isTerminal: spec.terminal !== undefined,
      outputBytes: manifest.limits.outputMb.value * MiB,
      diskBytes: manifest.limits.diskMb.value * MiB,
    };
    const { marker } = this.processFolder(id, name);
    return { argv: [process.execPath, SUPERVISOR, marker, JSON.stringify(supervisorOptions)], env: {} };
  }

  async killTree(id: string, name: string): Promise<boolean> {
    const folder = this.processFolder(id, name);
    // The supervisor writes `exit` only after the engine has reported that the container ended.
    if (folder.hasExit()) return true;
    const container = await this.#container(id, name);
    if (folder.isSupervised()) {
      await container.kill().catch(tolerate(404, 409, 500));
      return false;
    }
    // The supervisor has died. Remove the container, since a start request that the supervisor had already
    // sent could still take effect after a kill.
    await container.remove({ force: true, v: true }).catch(tolerate(404, 409));
    return !(await container.inspect().catch(tolerate(404)));
  }

  protected async readExit(id: string, name: string): Promise<ProcessEnd> {
    return readState<ProcessEnd>(this.processFolder(id, name).file('exit')) ?? { kind: 'lost' };
  }

  async programExitCode(id: string, name: string): Promise<number | undefined> {
    return readState<{ exitCode: number }>(this.processFolder(id, name).file('returned'))?.exitCode;
  }

  async listCommands(id: string, name: string): Promise<string[]> {
    return (await processesOf(await this.#container(id, name))).map(({ command }) => command);
  }

  async signal(id: string, name: string, signal: SignalName): Promise<void> {
    const Cmd = [`${UTILITIES}/kill`, signal.replace('SIG', '-'), '-1'];
    // A signal that ends the container also ends this `kill`, so its failure is ignored.
    await execute(await this.#container(id, name), { Cmd }).then(
      (run) => drain(run).catch(() => {}),
      tolerate(404, 409),
    );
  }

  async resize(id: string, name: string, { rows, columns }: TerminalSize): Promise<void> {
    await (await this.#container(id, name)).resize({ h: rows, w: columns }).catch(tolerate(404, 409));
  }

  /** Does nothing: the Docker supervisor watches the process's folder. */
  protected async announceEof(): Promise<void> {}

  protected async unstage(id: string, name: string): Promise<void> {
    await (await this.#container(id, name)).remove({ force: true, v: true }).catch(tolerate(404, 409));
  }

  protected async removeSandbox(id: string): Promise<void> {
    const { docker } = await this.#engine.required();
    const containers = await docker.listContainers({
      all: true,
      filters: { label: [`${SANDBOX_LABEL}=${id}`] },
    });
    await Promise.all(
      containers.map(({ Id }) =>
        docker.getContainer(Id).remove({ force: true, v: true }).catch(tolerate(404)),
      ),
    );
    await Promise.all(volumeNames(id).map((name) => docker.getVolume(name).remove().catch(tolerate(404))));
    await rm(this.folderOf(id), { recursive: true, force: true });
  }

  /** Restarts the holder if it has stopped, as after an engine restart. The sandbox's volumes are still there. */
  async #runningHolder(id: string): Promise<Docker.Container> {
    const holder = (await this.#engine.required()).docker.getContainer(holderName(id));
    const found = await holder.inspect().catch(tolerate(404));
    if (!found) throw sandboxLost(id);
    if (!found.State.Running) await holder.start().catch(tolerate(304));
    return holder;
  }

  async #container(id: string, name: string): Promise<Docker.Container> {
    return (await this.#engine.required()).docker.getContainer(actionName(id, name));
  }

  #imageFile(id: string): string {
    return join(this.folderOf(id), 'image.json');
  }
}
