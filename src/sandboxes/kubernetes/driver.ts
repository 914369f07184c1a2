import { createReadStream, createWriteStream, existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { KubernetesConfig } from '../../config/kubernetes.js';
import { logFailure } from '../../shared/background-failure.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { WRITABLE_PATHS } from '../../shared/fields.js';
import type { Manifest } from '../../shared/record.js';
import { readState, writeState } from '../../stores/private-file.js';
import { AgentDriver } from '../agent/driver.js';
import type { Diagnosis } from '../diagnosis.js';
import type { ProviderFeature, SandboxDriver } from '../driver.js';
import { sandboxLost } from '../errors.js';
import { Inspection } from '../inspection.js';
import type { ProcessEnd } from '../process-state.js';
import type { Mount, ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import { type KubernetesApi, tolerate } from './api.js';
import { Cluster, type StartedPod, type StartOptions } from './cluster.js';
import { diagnosisOf, tryCluster } from './diagnose.js';
import { LABEL, type Labels, SANDBOX_ROLE } from './labels.js';
import { limitsOf, manifestOf } from './manifest.js';
import { type PodLoss, PodMonitor } from './pod-monitor.js';
import { openAgentStream } from './pod-setup.js';
import { AGENT_PORT, type PodOptions, podNameFor } from './pod-spec.js';
import { endOf } from './pod-status.js';
import { deletePod, deleteWarmPod, getPod, listPods } from './pods.js';
import { type PodShape, WarmPods } from './warm-pods.js';

export interface KubernetesSettings extends KubernetesConfig {
  stateFolder: string;
  maxOutputMb: number;
  /** The id of this host, which no host of another installation has. */
  hostId(): string;
}

/** The file `pod.json` in a sandbox's folder. */
interface PodRecord {
  version: 1;
  name: string;
  budget: PodOptions['budget'];
  /** Once this is set, the pod is never used again, even if its node comes back. */
  loss?: PodLoss;
}

/** Sandboxes that are one pod each, with the agent as the first process of its main container. */
export class KubernetesDriver extends AgentDriver implements SandboxDriver {
  readonly name = 'kubernetes';
  readonly features: ProviderFeature[] = ['images', 'sharedPids'];
  readonly hasPrivateLoopbacks = true;
  protected override readonly isAgentRoot = false;
  readonly #cluster = new Inspection<Cluster>(() => Cluster.inspect(this.settings));
  /** By sandbox id. */
  readonly #monitors = new Map<string, PodMonitor>();
  readonly #warm: WarmPods;
  /** The shapes of this worker's one-off sandboxes, by id. When one is removed, a warm pod of its shape is started. */
  readonly #shapes = new Map<string, PodShape>();

  constructor(private readonly settings: KubernetesSettings) {
    super(settings.stateFolder);
    this.#warm = new WarmPods(settings.warmPods, () => this.#hostLabels());
  }

  async diagnose(): Promise<Diagnosis> {
    return diagnosisOf(await this.#cluster.result(), this.settings);
  }

  async diagnoseFully(): Promise<Diagnosis> {
    return tryCluster(await this.#cluster.result(), this.settings);
  }

  async close(): Promise<void> {
    await this.#warm.close();
  }

  /** A pod cannot gain a mount, so its files move to a new pod. They wait on the worker's disk, so that one pod's room is enough. */
  override async setMounts(id: string, mounts: Mount[], options?: ProgressOptions): Promise<Manifest> {
    const { image, limits } = this.requireManifest(id);
    const { name, budget } = this.#recordOf(id);
    const { api } = await this.#cluster.required();
    const pinned = image?.pinned ?? this.settings.image;
    // An image that was loaded on a node, and not pulled, has only an id, which no registry knows.
    const node = pinned.includes('@') ? undefined : (await getPod(api, name))?.spec?.nodeName;
    const file = join(this.folderOf(id), 'moving.tar');
    try {
      const { stdout, finished } = await this.tool(id, {
        script: 'cd / && exec tar -c -f - "$@"',
        args: WRITABLE_PATHS.map((path) => path.slice(1)),
        overridePermissions: true,
        job: { kind: 'pack', folder: '/' },
      });
      await Promise.all([pipeline(stdout, createWriteStream(file, { mode: 0o600 })), finished]);
      await rm(this.#recordFile(id));
      this.#stopMonitor(id);
      this.disconnect(id);
      await deletePod(api, name);
      const origin = { image: pinned, node, budget, mounts };
      await this.#startPod(id, limits, origin, { ...options, openFiles: () => createReadStream(file) });
    } finally {
      await rm(file, { force: true });
    }
    return super.setMounts(id, mounts);
  }

  /** Also begins to watch a pod that this worker has not used yet, so that a later call can report its loss. */
  async lossOf(id: string): Promise<string | undefined> {
    const cluster = await this.#cluster.result();
    const record = readState<PodRecord>(this.#recordFile(id));
    if (record?.loss) return lostPod(id, record.loss).message;
    if (record && cluster instanceof Cluster) this.#monitorOf(cluster.api, id, record.name);
    return undefined;
  }

  /** A sandbox's folder is made before its pod and removed after it, so a pod of this host without a folder is leaked. */
  async removeLeaked(goneHosts: string[]): Promise<number> {
    const { api } = await this.#cluster.required();
    const leaked = (await listPods(api, SANDBOX_ROLE)).filter((pod) => {
      const { [LABEL.host]: host, [LABEL.sandbox]: id } = pod.metadata.labels ?? {};
      // The pod of `writ doctor` has no host, and ends by itself.
      if (!host) return endOf(pod) !== undefined;
      if (host !== this.settings.hostId()) return goneHosts.includes(host);
      return id ? !existsSync(this.folderOf(id)) : !this.#warm.has(pod.metadata.name);
    });
    for (const pod of leaked)
      await (pod.metadata.labels?.[LABEL.warm] ? deleteWarmPod(api, pod) : deletePod(api, pod.metadata.name));
    return leaked.length;
  }

  protected async createSandbox(
    id: string,
    { budget, imageRef, networkOf, sharesPids }: SandboxSpec,
    options: ProgressOptions,
  ): Promise<Manifest> {
    if (networkOf)
      throw new WritError('isolation_unavailable', 'Two pods cannot share a loopback. Use another provider.');
    const { settings } = this;
    const { version } = await this.#cluster.required();
    const reference = imageRef ?? settings.image;
    const limits = limitsOf(budget, settings.maxOutputMb);
    const shape = {
      image: reference,
      budget: { cpu: budget.cpu, memoryMb: budget.memoryMb, diskMb: budget.diskMb },
      limits,
    };
    const started =
      (await this.#takeWarmPod(id, shape, options)) ?? (await this.#startPod(id, limits, shape, options));
    if (!sharesPids) this.#shapes.set(id, shape);
    return manifestOf(started, { version, reference, limits }, settings);
  }

  protected async openStream(id: string): Promise<Duplex> {
    const { api } = await this.#cluster.required();
    const { name, loss } = this.#recordOf(id);
    if (loss) throw lostPod(id, loss);
    const monitor = this.#monitorOf(api, id, name);
    try {
      return monitor.guard(await openAgentStream(api, name));
    } catch (error) {
      throw endOf(await getPod(api, name)) ? await monitor.lost : error;
    }
  }

  /** The deletion is graceful, so that the node reports when the processes are gone. */
  protected async stopAgent(id: string): Promise<void> {
    const { api } = await this.#cluster.required();
    this.#monitors.get(id)?.expectEnd('was deleted by Writ, because its agent did not answer');
    await api.call('DELETE', `${api.pods}/${this.#recordOf(id).name}`).catch(tolerate(404));
  }

  protected override endWithAgent(id: string): ProcessEnd {
    const loss = readState<PodRecord>(this.#recordFile(id))?.loss;
    return { kind: 'lost', cause: `Its pod ${loss?.cause ?? 'is gone'}.`, mayStillRun: !loss?.isStopped };
  }

  protected async removeSandbox(id: string): Promise<void> {
    const cluster = await this.#cluster.required();
    const { api } = cluster;
    const pods = await listPods(api, this.#labelsOf(id));
    this.#stopMonitor(id);
    await Promise.all(pods.map(({ metadata }) => deletePod(api, metadata.name)));
    await rm(this.folderOf(id), { recursive: true, force: true });
    // Refill now, and not on `take`, so that the warm pod needs no more room than the sandbox had.
    const shape = this.#shapes.get(id);
    this.#shapes.delete(id);
    if (shape) this.#warm.add(cluster, shape);
  }

  async #takeWarmPod(id: string, shape: PodShape, options: ProgressOptions): Promise<StartedPod | undefined> {
    const taken = await this.#warm.take(await this.#cluster.required(), shape, this.#labelsOf(id), options);
    if (!taken) return undefined;
    this.setAgentKey(id, taken.key);
    await this.#attach(id, taken.pod.metadata.name, shape);
    return taken;
  }

  async #startPod(
    id: string,
    limits: Manifest['limits'],
    origin: Pick<PodOptions, 'image' | 'budget' | 'mounts' | 'node'>,
    options: StartOptions,
  ): Promise<StartedPod> {
    const cluster = await this.#cluster.required();
    const variables = this.agentVariables(id, limits, { listen: AGENT_PORT });
    const name = podNameFor(id);
    const started = await cluster.startPod(
      { ...origin, name, labels: this.#labelsOf(id), variables },
      options,
    );
    await this.#attach(id, name, origin);
    return started;
  }

  async #attach(
    id: string,
    name: string,
    { image, budget }: Pick<PodOptions, 'image' | 'budget'>,
  ): Promise<void> {
    // `openStream` needs this record, so nothing can run in a pod before its network is proved to be closed.
    writeState(this.#recordFile(id), { version: 1, name, budget } satisfies PodRecord);
    await this.agent(id).catch((cause) => {
      const message = `The agent in the pod of ${image} did not start (${messageOf(cause)}). Run \`writ doctor\`.`;
      throw new WritError('provision_failed', message, { cause });
    });
  }

  /** Also deletes the pod, so that a node which comes back kills whatever still runs there. */
  #recordLoss(id: string, loss: PodLoss): WritError {
    const save = async (): Promise<void> => {
      const record = this.#recordOf(id);
      writeState(this.#recordFile(id), { ...record, loss });
      await deletePod((await this.#cluster.required()).api, record.name);
    };
    save().catch(logFailure(`Recording the loss of sandbox ${id}`));
    return lostPod(id, loss);
  }

  #monitorOf(api: KubernetesApi, id: string, name: string): PodMonitor {
    const monitor =
      this.#monitors.get(id) ??
      new PodMonitor(api, name, this.settings.nodeTimeout, (loss) => this.#recordLoss(id, loss));
    this.#monitors.set(id, monitor);
    return monitor;
  }

  #stopMonitor(id: string): void {
    this.#monitors.get(id)?.stop();
    this.#monitors.delete(id);
  }

  #labelsOf(id: string): Labels {
    return { ...this.#hostLabels(), [LABEL.sandbox]: id };
  }

  #hostLabels(): Labels {
    return { ...SANDBOX_ROLE, [LABEL.host]: this.settings.hostId() };
  }

  #recordOf(id: string): PodRecord {
    const record = readState<PodRecord>(this.#recordFile(id));
    if (record) return record;
    throw sandboxLost(id);
  }

  #recordFile(id: string): string {
    return join(this.folderOf(id), 'pod.json');
  }
}

const lostPod = (id: string, { cause }: PodLoss): WritError =>
  new WritError(
    'sandbox_lost',
    `The pod of sandbox ${id} ${cause}, and all that was not yet saved is gone. Check what it had done before you send the work again.`,
  );
