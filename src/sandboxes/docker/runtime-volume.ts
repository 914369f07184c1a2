import { randomUUID } from 'node:crypto';
import { basename } from 'node:path';
import { text } from 'node:stream/consumers';
import type Docker from 'dockerode';
import { RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { oneLine } from '../../shared/text.js';
import { agentFiles, installCommand, runtimeHash } from '../agent/runtime.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import { packFiles } from '../transfer.js';
import { RUNTIME_LABEL, volumeMount } from './containers.js';
import { attach, tolerate } from './engine.js';
import { ensureImage } from './images.js';
import type { DockerSettings } from './inspect-engine.js';

/** Another release of Writ may be using the same engine, so a newer volume is left alone. */
const REMOVE_UNUSED_AFTER_MS = 7 * 86_400_000;

/** The volume with the agent and its runtime, which all of an engine's sandboxes share read-only. */
export class RuntimeVolume {
  readonly name: string;
  #filling?: Promise<void>;

  constructor(private readonly settings: Pick<DockerSettings, 'helperImage' | 'relayImage'>) {
    this.name = `writ-agent-${runtimeHash([settings.helperImage, settings.relayImage])}`;
  }

  /** Fills the volume. This is safe while sandboxes use it, and while another worker fills it. */
  fill(docker: Docker, progressOptions: ProgressOptions): Promise<void> {
    this.#filling ??= this.#fill(docker, progressOptions).finally(() => {
      this.#filling = undefined;
    });
    return this.#filling;
  }

  async #fill(docker: Docker, progressOptions: ProgressOptions): Promise<void> {
    const staging = `${RUNTIME_FOLDER}/${randomUUID()}`;
    const files = Object.entries(agentFiles()).map(([path, file]) => [`${basename(staging)}/${path}`, file]);
    await this.#run(
      docker,
      'helperImage',
      ['/bin/cp', '/bin/sh', `${staging}/busybox`],
      progressOptions,
      (container) => container.putArchive(packFiles(Object.fromEntries(files)), { path: RUNTIME_FOLDER }),
    );
    await this.#run(docker, 'relayImage', installCommand(staging), progressOptions);
    await this.#removeOthers(docker);
  }

  async #run(
    docker: Docker,
    setting: 'helperImage' | 'relayImage',
    Entrypoint: string[],
    progressOptions: ProgressOptions,
    prepare?: (container: Docker.Container) => Promise<unknown>,
  ): Promise<void> {
    const image = await ensureImage(docker, this.settings[setting], progressOptions);
    const container = await docker.createContainer({
      Image: image.Id,
      Entrypoint,
      User: '0:0',
      Tty: true,
      Healthcheck: { Test: ['NONE'] },
      HostConfig: {
        NetworkMode: 'none',
        CapDrop: ['ALL'],
        Mounts: [volumeMount(this.name, RUNTIME_FOLDER, { [RUNTIME_LABEL]: '' })],
      },
    });
    try {
      await prepare?.(container);
      const output = text(await attach(container, { stdin: false })).catch(messageOf);
      await container.start();
      if ((await container.wait()).StatusCode !== 0) throw new Error(await output);
    } catch (cause) {
      const needs =
        setting === 'helperImage' ? 'a static BusyBox in /bin' : 'Node 20.19 or newer on its PATH';
      throw new WritError(
        'provision_failed',
        `Writ's agent could not be installed from ${this.settings[setting]} (${oneLine(messageOf(cause), 400)}). The image in sandbox.docker.${setting} needs ${needs}.`,
        { cause },
      );
    } finally {
      await container.remove({ force: true, v: true }).catch(tolerate(404, 409));
    }
  }

  /** The engine refuses to remove a volume that a container has. */
  async #removeOthers(docker: Docker): Promise<void> {
    const { Volumes } = await docker.listVolumes({ filters: { label: [RUNTIME_LABEL] } });
    for (const { Name, CreatedAt } of (Volumes ?? []) as { Name: string; CreatedAt?: string }[])
      if (Name !== this.name && Date.now() - Date.parse(String(CreatedAt)) > REMOVE_UNUSED_AFTER_MS)
        await docker.getVolume(Name).remove().catch(tolerate(404, 409));
  }
}
