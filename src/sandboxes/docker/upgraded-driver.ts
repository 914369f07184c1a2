import type { Duplex } from 'node:stream';
import type Docker from 'dockerode';
import type { TerminalSize } from '../../channels/command-fields.js';
import type { SignalName } from '../../channels/process/action.js';
import { NAME_SERVER } from '../../guest/network/endpoint.js';
import type { Manifest } from '../../shared/record.js';
import { readState } from '../../stores/private-file.js';
import type { ProcessState } from '../process-state.js';
import { containerName, SANDBOX_LABEL } from './containers.js';
import { DockerDriver } from './driver.js';
import { tolerate } from './engine.js';

const holderName = (id: string): string => `writ-${id}`;

/**
 * A Docker driver that also takes over the sandboxes of Writ 0.1. Such a sandbox has today's volumes, and a holder
 * container that owns its network. Each of its processes has a container, and a supervisor on the worker's machine that
 * writes to the process's folder. Those run on to their end, and later processes start under an agent beside them.
 */
export class UpgradedDockerDriver extends DockerDriver {
  override async processState(id: string, name: string): Promise<ProcessState> {
    if (!this.#isSupervised(id, name)) return super.processState(id, name);
    const folder = this.processFolder(id, name);
    return folder.hasExit() || !folder.isSupervised() ? 'ended' : 'running';
  }

  override async killTree(id: string, name: string): Promise<boolean> {
    if (!this.#isSupervised(id, name)) return super.killTree(id, name);
    const folder = this.processFolder(id, name);
    // The supervisor writes `exit` only after the engine has reported that the container ended.
    if (folder.hasExit()) return true;
    const container = await this.#containerOf(id, name);
    if (folder.isSupervised()) {
      await container.kill().catch(tolerate(404, 409, 500));
      return false;
    }
    // A start that the dead supervisor had sent could still take effect, unless the container is gone.
    await container.remove({ force: true, v: true }).catch(tolerate(404, 409));
    return !(await container.inspect().catch(tolerate(404)));
  }

  override async programExitCode(id: string, name: string): Promise<number | undefined> {
    if (!this.#isSupervised(id, name)) return super.programExitCode(id, name);
    return readState<{ exitCode: number }>(this.processFolder(id, name).file('returned'))?.exitCode;
  }

  override async listCommands(id: string, name: string): Promise<string[]> {
    if (!this.#isSupervised(id, name)) return super.listCommands(id, name);
    const listing: { Processes: string[][] | null } | undefined = await (await this.#containerOf(id, name))
      .top()
      .catch(tolerate(404, 409, 500));
    return (listing?.Processes ?? [])
      .flatMap((row) => row.slice(-1))
      .filter((command) => !command.endsWith('<defunct>'));
  }

  override async signal(id: string, name: string, signal: SignalName): Promise<void> {
    if (!this.#isSupervised(id, name)) return super.signal(id, name, signal);
    await (await this.#containerOf(id, name))
      .exec({ Cmd: ['/.writ-utilities/kill', signal.replace('SIG', '-'), '-1'] })
      .then((exec) => exec.start({ Detach: true }))
      .then((answer) => answer.resume(), tolerate(404, 409));
  }

  override async resize(id: string, name: string, size: TerminalSize): Promise<void> {
    if (!this.#isSupervised(id, name)) return super.resize(id, name, size);
    const container = await this.#containerOf(id, name);
    await container.resize({ h: size.rows, w: size.columns }).catch(tolerate(404, 409));
  }

  protected override async cleanUpAfter(id: string, name: string): Promise<void> {
    if (!this.#isSupervised(id, name)) return super.cleanUpAfter(id, name);
    await (await this.#containerOf(id, name)).remove({ force: true, v: true }).catch(tolerate(404, 409));
  }

  /** The agent's processes share its container's limits, whichever release wrote the manifest. */
  protected override requireManifest(id: string): Manifest {
    return { ...super.requireManifest(id), sharesLimits: true };
  }

  /** After a reboot, an agent's container that had joined the holder's network cannot start, so it is made again. */
  protected override async openStream(id: string): Promise<Duplex> {
    if ((await this.#predatesAgent(id)) && !(await this.#runningHolder(id))) {
      const container = (await this.docker()).getContainer(containerName(id));
      await container.remove({ v: true }).catch(tolerate(404, 409));
    }
    return super.openStream(id);
  }

  /** The agent joins the holder's network, where the earlier processes have their ports. */
  protected override async networkContainerOf(id: string): Promise<string | undefined> {
    const other = await super.networkContainerOf(id);
    const holder = !other && (await this.#predatesAgent(id)) && (await this.#runningHolder(id));
    if (!holder) return other;
    await this.#setNameServer(id, holder);
    return holderName(id);
  }

  /** The containers of one network share a resolv.conf, which only one with a writable root can change. */
  async #setNameServer(id: string, { Image, HostConfig }: Docker.ContainerInspectInfo): Promise<void> {
    const container = await (await this.docker()).createContainer({
      Image,
      Entrypoint: ['/bin/sh', '-c', `echo nameserver ${NAME_SERVER} > /etc/resolv.conf`],
      Labels: { [SANDBOX_LABEL]: id },
      HostConfig: {
        Runtime: HostConfig.Runtime,
        NetworkMode: `container:${holderName(id)}`,
        CapDrop: ['ALL'],
      },
    });
    await container.start();
    await container.wait();
    await container.remove({ v: true });
  }

  async #runningHolder(id: string): Promise<Docker.ContainerInspectInfo | undefined> {
    const holder = await (await this.docker()).getContainer(holderName(id)).inspect().catch(tolerate(404));
    return holder?.State.Running ? holder : undefined;
  }

  async #predatesAgent(id: string): Promise<boolean> {
    const manifest = await this.manifest(id);
    return manifest !== undefined && !manifest.sharesLimits;
  }

  #isSupervised(id: string, name: string): boolean {
    return typeof this.processFolder(id, name).owner() === 'number';
  }

  async #containerOf(id: string, name: string): Promise<Docker.Container> {
    return (await this.docker()).getContainer(`${holderName(id)}.${name}`);
  }
}
