import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { isListening } from '../../dist/local/ports.js';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { reservePort } from './ports.js';
import { eventually, isRoot, ROOT, startServer, temporaryFolder } from './processes.js';
import { seaweedObstacle, startSeaweed } from './seaweed.js';
import { Stack } from './stack.js';
import { postgresObstacle, startPostgres } from './targets/postgres.js';

export const clusterObstacle = () => postgresObstacle() ?? seaweedObstacle();

/** A Temporal server that no Writ process looks after, with the namespace `company`. */
export async function startTemporal() {
  const [folder, port] = [temporaryFolder('temporal'), await reservePort()];
  const server = startServer(
    [
      ...[findTemporal(), 'server', 'start-dev', '--headless', '--ip', '127.0.0.1', '--port', String(port)],
      ...['--namespace', 'company', '--log-level', 'warn', '--db-filename', join(folder, 'temporal.db')],
      ...[
        '--sqlite-pragma',
        'journal_mode=WAL',
        '--dynamic-config-value',
        'history.transferProcessorMaxPollRPS=2000',
      ],
      // As in Temporal's sample configuration for SQL databases.
      ...['--dynamic-config-value', 'limit.maxIDLength=255'],
    ],
    join(folder, 'log'),
  );
  await eventually('Temporal', () => isListening(port));
  return {
    port,
    settings: { address: `127.0.0.1:${port}`, namespace: 'company' },
    async stop() {
      await server.stop('SIGKILL');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/** Its processes and mounts are its own, so one kill ends them all, as a power cut would. */
const AS_MACHINE = [
  'unshare',
  ...(isRoot ? [] : ['--map-current-user']),
  '--pid',
  '--mount-proc',
  '--kill-child',
  'sh',
  '-c',
  '"$@" & wait',
  'sh',
];

/** One standalone role, in a home of its own. */
class Node extends Stack {
  #server;
  #logFile = join(this.folder, 'log');

  constructor(role, env) {
    super(env);
    this.args = role === 'gateway' ? [role] : ['worker', '--role', role];
  }

  get pid() {
    return this.#server.pid;
  }

  log() {
    return readFileSync(this.#logFile, 'utf8');
  }

  /** `main` is the `writ` program of the build to run. */
  async begin({ asMachine = false, main = join(ROOT, 'dist/cli/main.js') } = {}) {
    rmSync(this.#logFile, { force: true });
    const command = [process.execPath, main, ...this.args];
    this.#server = startServer([...(asMachine ? AS_MACHINE : []), ...command], this.#logFile, {
      env: this.env,
    });
    await eventually(this.args.join(' '), () => {
      if (this.log().includes('"level":60')) throw new Error(this.log());
      return this.log().includes('"Ready"');
    });
  }

  end(signal) {
    return this.#server?.stop(signal);
  }
}

/** The topology of many machines from native programs. It is driven like a Stack, through its gateway. */
export class Cluster extends Stack {
  nodes = {};
  #env;

  static async start({ config, env, hosts = [] } = {}) {
    const cluster = new Cluster();
    await cluster.#start(config, env, hosts).catch(async (error) => {
      await cluster.stop();
      throw error;
    });
    return cluster;
  }

  async #start(config, env, hosts) {
    this.#env = env;
    this.postgres = await startPostgres();
    this.s3 = await startSeaweed();
    this.temporal = await startTemporal();
    await this.postgres.asAdmin('CREATE DATABASE ledger OWNER writ');
    this.ledgerUrl = this.postgres.urlAt(this.postgres.address, 'writ', 'ledger');
    const port = await reservePort();
    this.config = {
      ...config,
      ledger: { postgres: this.ledgerUrl },
      temporal: { ...this.temporal.settings, encrypt: true, keyFile: join(this.home, 'history-key.json') },
      artifacts: { s3: this.s3.settings },
      gateway: { port },
      secrets: { keyFile: join(this.home, 'secret-key.json') },
      audit: { keyFile: join(this.home, 'audit-key.json') },
      sandbox: { provider: 'bubblewrap' },
    };
    const gateway = await this.add('gateway', 'gateway');
    const token = (await gateway.cli(['token', 'owner'])).stdout.trim();
    this.status = { url: `http://127.0.0.1:${port}`, token, temporal: this.temporal.settings };
    this.client = this.clientWith(token);
    Object.assign(this.env, { WRIT_URL: this.status.url, WRIT_TOKEN: token });
    await Promise.all([this.add('control', 'control'), ...hosts.map((name) => this.add(name, 'host'))]);
  }

  async add(name, role, { config, ...how } = {}) {
    const node = new Node(role, this.#env);
    this.nodes[name] = node;
    node.configure({ ...this.config, ...config, host: { ...this.config.host, ...config?.host, name } });
    await node.begin(how);
    return node;
  }

  async host(name) {
    return (await this.client.admin.listHosts()).find((host) => host.name === name);
  }

  /** The name of the host that has the operation. */
  async hostOf(operationId) {
    const { host } = (await this.client.record(operationId)).placement;
    return (await this.client.admin.listHosts()).find(({ id }) => id === host)?.name;
  }

  /** Fails if a sandbox is left behind. */
  async stop() {
    const nodes = Object.values(this.nodes);
    try {
      await eventually(
        'every sandbox to be released',
        () => nodes.every((node) => node.sandboxes().length === 0),
        30_000,
      );
    } finally {
      await Promise.all(nodes.map((node) => node.end('SIGKILL')));
      await Promise.all([this.temporal?.stop(), this.s3?.remove(), this.postgres?.stop()]);
      for (const { folder } of [this, ...nodes]) rmSync(folder, { recursive: true, force: true });
    }
  }
}
