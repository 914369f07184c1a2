import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import which from 'which';
import { HELPER_IMAGE, IMAGE_CONTENTS } from '../docker-engine.js';
import { eventually, isRoot, mustRun, run, temporaryFolder } from '../processes.js';
import { kubeconfigText, writeSettings } from './components.js';
import { writeImage } from './images.js';
import {
  NO_LANDLOCK_CLASS,
  NODE_NAME,
  OUTSIDE_ADDRESS,
  PAUSE_IMAGE,
  program,
  RUNTIME_CLASS,
} from './layout.js';
import { relay } from './relay.js';

const here = (name) => fileURLToPath(new URL(name, import.meta.url));
const PATH = `${process.env.PATH}:/usr/sbin:/sbin`;

/** Why no cluster can start here, or undefined. */
export function clusterObstacle() {
  const missing = ['containerd', 'runc', 'busybox', 'nft'].some(
    (name) => !which.sync(name, { path: PATH, nothrow: true }),
  );
  if (!isRoot || missing) return 'needs root and containerd: run the tests with sudo';
  if (!existsSync(program('kubelet'))) return 'needs Kubernetes: put `micromamba` on PATH';
  if (!existsSync('/sys/fs/cgroup/memory'))
    return 'needs cgroup v1: boot with systemd.unified_cgroup_hierarchy=0';
}

async function listenOnLoopback() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  return { server, port: server.address().port };
}

/** Gives a listening server to a child for good. */
const handOver = (child, server) => child.send('server', server, () => server.close());

/**
 * Starts a one-node cluster with no way out of its own network namespace. It ends with this process at the latest.
 * `images` names the test images to load, and the other options are those of `setNetwork`.
 */
export async function startCluster({ images = Object.keys(IMAGE_CONTENTS), ...network } = {}) {
  const folder = temporaryFolder('cluster');
  const { server, port } = await listenOnLoopback();
  await writeSettings(folder, port);
  const log = openSync(join(folder, 'node.log'), 'a+');
  // Detached, so that Ctrl-C does not end boot.sh before it has cleaned up.
  const child = spawn('sh', [here('boot.sh'), folder, process.execPath, here('node-main.js'), folder], {
    stdio: ['ignore', log, log, 'ipc'],
    env: { PATH },
    detached: true,
  });
  writeFileSync(join(folder, 'pid'), String(child.pid));
  handOver(child, server);
  const ended = once(child, 'exit').then(() => 'ended');
  if ((await Promise.race([once(child, 'message'), ended])) === 'ended')
    throw new Error(`The cluster did not start:\n${readFileSync(`/proc/self/fd/${log}`, 'utf8')}`);

  const cluster = new Cluster(folder);
  try {
    await cluster.setNetwork(network);
    await cluster.buildImage(PAUSE_IMAGE, IMAGE_CONTENTS[HELPER_IMAGE], {
      Entrypoint: ['/bin/sleep', 'inf'],
      User: '65535',
    });
    await Promise.all(images.map((name) => cluster.buildImage(name, IMAGE_CONTENTS[name])));
    await cluster.apply(
      ...[RUNTIME_CLASS, NO_LANDLOCK_CLASS].map((name) => ({
        apiVersion: 'node.k8s.io/v1',
        kind: 'RuntimeClass',
        metadata: { name },
        handler: name,
      })),
    );
    await cluster.kubectl(
      'wait',
      '--for=create',
      '--timeout=120s',
      `node/${NODE_NAME}`,
      'serviceaccount/default',
    );
    await cluster.kubectl('wait', '--for=condition=Ready', '--timeout=120s', `node/${NODE_NAME}`);
    await eventually(
      'the node to take pods',
      async () => !(await cluster.get('node', NODE_NAME)).spec.taints,
    );
  } catch (error) {
    await cluster.stop();
    throw error;
  }
  return cluster;
}

/** The cluster that `main.js up` keeps, if WRIT_TEST_CLUSTER names it. */
export function keptCluster() {
  const folder = process.env.WRIT_TEST_CLUSTER;
  if (folder && !existsSync(folder)) throw new Error(`WRIT_TEST_CLUSTER names ${folder}, which has stopped.`);
  return folder ? new Cluster(folder) : undefined;
}

/** A running cluster. Any process can make one from the cluster's folder. */
export class Cluster {
  constructor(folder) {
    this.folder = folder;
    /** The administrator's, for use on the host. */
    this.kubeconfig = join(folder, 'kubeconfig');
  }

  /** The environment in which kubectl and Helm use this cluster, and keep their caches in its folder. */
  get env() {
    return { PATH, HOME: this.folder, KUBECONFIG: this.kubeconfig };
  }

  kubectl(...args) {
    return mustRun([program('kubectl'), ...args], { env: this.env });
  }

  /** As `kubectl`, but resolves with `{ code, stdout, stderr }` also on failure. */
  tryKubectl(...args) {
    return run([program('kubectl'), ...args], { env: this.env });
  }

  helm(...args) {
    return mustRun([program('helm'), ...args], { env: this.env, timeout: 900_000 });
  }

  async get(...args) {
    return JSON.parse(await this.kubectl('get', '--output=json', ...args));
  }

  async apply(...items) {
    const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
    await mustRun([program('kubectl'), 'apply', '--validate=false', '-f', '-'], { env: this.env, input });
  }

  /** Makes a namespace that enforces a Pod Security level, and waits until it can take pods. */
  async createNamespace(name, level = 'restricted') {
    const labels = { 'pod-security.kubernetes.io/enforce': level };
    await this.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } });
    await this.kubectl('wait', '--for=create', '-n', name, 'serviceaccount/default');
  }

  /** The path of a kubeconfig with the rights of a service account that exists. */
  async kubeconfigOf(namespace, serviceAccount) {
    const token = (
      await this.kubectl('create', 'token', '-n', namespace, serviceAccount, '--duration=24h')
    ).trim();
    const { server } = JSON.parse(readFileSync(this.kubeconfig, 'utf8')).clusters[0].cluster;
    const authority = readFileSync(join(this.folder, 'api.crt'), 'utf8');
    const file = join(this.folder, `kubeconfig-${namespace}-${serviceAccount}`);
    writeFileSync(file, kubeconfigText({ server, authority, token, namespace }));
    return file;
  }

  /** Runs a program of the host with the node's network and mounts. Paths must be absolute. */
  onNode(...command) {
    return mustRun(['nsenter', '--target', this.#nodePid, '--net', '--mount', ...command], { env: this.env });
  }

  /** Loads a tar in the format of `docker save`, or an OCI archive. */
  async importImage(file) {
    await this.#ctr('images', 'import', file);
  }

  /** Kills a container with no warning, as the OOM killer would. The id is a pod's `containerID`. */
  async killContainer(containerId) {
    await this.#ctr('tasks', 'kill', '--signal=KILL', containerId.replace('containerd://', ''));
  }

  /** Builds and loads an image. The arguments are those of `writeImage`. */
  async buildImage(name, fill, config) {
    const file = join(this.folder, `${randomUUID()}.tar`);
    await writeImage(file, name, fill, config);
    await this.importImage(file);
    rmSync(file);
  }

  /** Adds volumes that claims with no storage class can bind. */
  async addVolumes(count) {
    const nodeSelectorTerms = [{ matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'Exists' }] }];
    const volumes = Array.from({ length: count }, () => {
      const name = `volume-${randomUUID()}`;
      const path = join(this.folder, name);
      mkdirSync(path);
      const spec = {
        capacity: { storage: '1Ti' },
        accessModes: ['ReadWriteOnce'],
        local: { path },
        nodeAffinity: { required: { nodeSelectorTerms } },
      };
      return { apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name }, spec };
    });
    await this.apply(...volumes);
  }

  /**
   * Sets the switches that are given, and resolves when the rules match them and every policy and pod that exists.
   * `enforced` (at first true): whether NetworkPolicy objects have any effect.
   * `nodeReachable` (at first false): whether a pod reaches its node whatever its policies say.
   * `holdNewPodsMs` (at first 0): for how long all of a new pod's traffic is dropped, as Calico does.
   */
  setNetwork(switches = {}) {
    return this.#ask('setNetwork', switches);
  }

  /** Kills `kubelet`, `kube-apiserver`, `containerd` or another of the cluster's programs. Containers run on. */
  stopComponent(name) {
    return this.#ask('stopComponent', { name });
  }

  startComponent(name) {
    return this.#ask('startComponent', { name });
  }

  /** Lets pods reach a port of the host's loopback, as the same port of `host`. */
  async expose(port, host = OUTSIDE_ADDRESS) {
    const child = this.#startRelay('listen', host, port);
    const [, server] = await firstMessage(child);
    child.disconnect();
    relay(server.unref(), '127.0.0.1', port);
    return { host, port, close: () => void server.close() };
  }

  /** Lets the host reach the address of a service or pod, as `port` of its loopback. */
  async forward(address, remotePort) {
    const { server, port } = await listenOnLoopback();
    const child = this.#startRelay('forward', address, remotePort);
    handOver(child, server);
    await firstMessage(child);
    return { port, close: () => child.disconnect() };
  }

  async stop() {
    if (!existsSync(this.folder)) return;
    await this.#ask('stop', {});
    await eventually('the cluster to stop', () => !existsSync(this.folder), 120_000);
  }

  /** The id of `unshare`, which is boot.sh's only child and is in the cluster's namespaces. */
  get #nodePid() {
    const pid = readFileSync(join(this.folder, 'pid'), 'utf8');
    return readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').trim();
  }

  #ctr(...args) {
    return this.onNode('ctr', '-a', join(this.folder, 'containerd.sock'), '-n', 'k8s.io', ...args);
  }

  #startRelay(mode, host, port) {
    const command = [process.execPath, here('relay-main.js'), mode, host, String(port)];
    return spawn('nsenter', ['--target', this.#nodePid, '--net', ...command], {
      stdio: ['ignore', 2, 2, 'ipc'],
    });
  }

  async #ask(name, body) {
    const options = {
      socketPath: join(this.folder, 'control.sock'),
      path: `/${name}`,
      method: 'POST',
      agent: false,
    };
    const [response] = await once(request(options).end(JSON.stringify(body)), 'response');
    const { error } = await json(response);
    if (error) throw new Error(`${name}: ${error}`);
  }
}

function firstMessage(child) {
  return new Promise((resolve, reject) => {
    child.once('message', (...message) => resolve(message));
    child.once('exit', (code) => reject(new Error(`The relay exited ${code}`)));
  });
}
