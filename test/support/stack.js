import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { chmodSync, chownSync, existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { WritClient } from '../../dist/client/client.js';
import { locateHome } from '../../dist/config/home.js';
import { runningPid } from '../../dist/local/processes.js';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { eventually, mustRun, ROOT, run, temporaryFolder } from './processes.js';
import { SmallDisk } from './small-disk.js';

const NOBODY = 65_534;

export const shell = (command, more = {}) => ({ actionType: 'shell', actionPayload: { command }, ...more });
export const files = (actionPayload, more = {}) => ({ actionType: 'files', actionPayload, ...more });
export const change = (id, op, environment, more) => ({
  actionType: 'environment',
  actionPayload: { op, ...more },
  environment: { id, ...environment },
});
export const workspace = (given) => ({ environment: { workspace: { files: given } } });
export const succeeds = (command, more = {}) => ({
  probe: shell(command),
  expect: { '$.exitCode': 0 },
  ...more,
});

/** A real embedded stack in a home of its own, driven through the built `writ` command and its HTTP API. */
export class Stack {
  folder = temporaryFolder('stack');
  home = join(this.folder, 'home');
  #command = [process.execPath, join(ROOT, 'dist/cli/main.js')];
  #user = {};
  #baseConfig;

  constructor(env = {}) {
    // With NODE_EXTRA_CA_CERTS, every Node process would take about 50 ms longer to start.
    const { WRIT_URL, WRIT_TOKEN, DOCKER_CERT_PATH, NODE_EXTRA_CA_CERTS, ...inherited } = process.env;
    this.env = {
      ...inherited,
      WRIT_HOME: this.home,
      // Nothing may fall back to this machine's own engine, or ask a cloud for credentials.
      DOCKER_HOST: `unix://${join(this.folder, 'no-engine.sock')}`,
      AWS_EC2_METADATA_DISABLED: 'true',
      ...env,
    };
    mkdirSync(this.home);
  }

  /** With `diskMb`, the home is a filesystem of that size, which the test fills through `stack.disk`. */
  static async start({ config = {}, baseConfig, env, asNobody, diskMb } = {}) {
    const stack = new Stack(env);
    if (diskMb) stack.disk = SmallDisk.mount(stack.home, diskMb);
    stack.#baseConfig = baseConfig;
    stack.configure(config);
    if (asNobody) await stack.#handToNobody();
    await stack.up();
    return stack;
  }

  configure(config) {
    const text = typeof config === 'string' ? config : JSON.stringify({ ...this.#baseConfig, ...config });
    writeFileSync(join(this.home, 'writ.yaml'), text);
  }

  cli(args, options = {}) {
    return run([...this.#command, ...args], {
      cwd: this.folder,
      ...this.#user,
      ...options,
      env: { ...this.env, ...options.env },
    });
  }

  /** What a command shows when its output is a terminal. No word of it may need quotes. */
  onTerminal(args, input) {
    return mustRun(['script', '-qec', [...this.#command, ...args].join(' '), '/dev/null'], {
      env: this.env,
      input,
    });
  }

  /** For a command that runs until the test ends it. */
  spawn(args) {
    const [program, ...rest] = [...this.#command, ...args];
    return spawn(program, rest, { cwd: this.folder, ...this.#user, env: this.env, timeout: 120_000 });
  }

  async up() {
    let result = await this.cli(['up']);
    // Two stacks that start at once can choose the same free port. The loser chooses another on its next start.
    if (result.code !== 0 && result.stderr.includes('EADDRINUSE')) {
      console.warn(`Starting again after: ${result.stderr}`);
      result = await this.cli(['up']);
    }
    if (result.code !== 0) throw new Error(result.stderr);
    await this.refresh();
  }

  async refresh() {
    this.status = JSON.parse((await this.cli(['status', '--json'])).stdout);
    this.client = this.clientWith(this.status.token);
    return this.status;
  }

  clientWith(token, tenant) {
    return new WritClient({ url: this.status.url, token, tenant });
  }

  /** One plain HTTP call, with no retry and no filling in. */
  async http(method, path, body, { token = this.status.token, headers } = {}) {
    const response = await fetch(this.status.url + path, {
      method,
      headers: { ...(token && { Authorization: `Bearer ${token}` }), ...headers },
      body: typeof body === 'object' && !Buffer.isBuffer(body) ? JSON.stringify(body) : body,
    });
    const isPatch = response.headers.get('Content-Type') === 'text/x-diff';
    const answer = await (isPatch ? response.text() : response.json());
    return { status: response.status, headers: response.headers, body: answer };
  }

  /** A complete request with its ticket. */
  async ticketed(draft, ttl) {
    const request = this.client.complete(draft);
    return { ...request, authorizationTicket: await this.client.issueTicket(request, ttl) };
  }

  async execute(draft) {
    const first = await this.client.submit(draft, '60s');
    return first.status === 'running' ? this.client.wait(first.operationId) : first;
  }

  /** Waits past `unknown`, for the final Observation. */
  final(operationId, timeoutMs) {
    const look = async () => {
      const observation = await this.client.get(operationId, '1s');
      return !['running', 'unknown'].includes(observation.status) && observation;
    };
    return eventually(`the end of ${operationId}`, look, timeoutMs);
  }

  /** Runs a command that prints JSON. */
  async json(args, options) {
    const { code, stdout, stderr } = await this.cli(args, options);
    return { code, stderr, ...(stdout && JSON.parse(stdout)) };
  }

  /** Starts a command, and gives its id once it has printed something. */
  async begin(command, more) {
    const { operationId, status } = await this.client.submit(
      shell(command, { operationId: randomUUID(), ...more }),
    );
    if (status !== 'running') throw new Error(`The command is ${status}`);
    await eventually(
      'its first output',
      async () => (await this.client.output(operationId, { stdout: 0, stderr: 0 }, '1s')).chunks.length,
    );
    return operationId;
  }

  async bytesOf(uri) {
    return buffer((await this.client.download(uri)).content);
  }

  /** The record, once the sandbox is gone. */
  released(operationId) {
    return eventually('the release', async () => {
      const record = await this.client.record(operationId);
      return record.releasedAt && record;
    });
  }

  #entries(kind) {
    return ['bubblewrap', 'docker', 'kubernetes', 'microvm']
      .map((provider) => join(this.home, 'sandboxes', provider, kind))
      .flatMap((folder) => (existsSync(folder) ? readdirSync(folder) : []));
  }

  sandboxes() {
    return this.#entries('live');
  }

  /** Every process that was ever started or fenced on the host, but the one that asks a new image for its versions. */
  markers() {
    return this.#entries('markers').filter((name) => !name.includes('.versions-'));
  }

  /** SIGKILLs one of the stack's processes, and waits until the stack has replaced it by itself. */
  async crash(name) {
    const pid = (await this.refresh()).pids[name];
    process.kill(pid, 'SIGKILL');
    await this.replaced(name, pid);
  }

  /** Waits until the stack runs another process in place of `pid`. */
  async replaced(name, pid, timeoutMs) {
    const isReplaced = () => ![undefined, pid].includes(runningPid(locateHome(this.home), name));
    await eventually(`a new ${name}`, isReplaced, timeoutMs);
    await this.refresh();
  }

  /** Fails if a sandbox is left behind. */
  async stop() {
    this.disk?.free();
    try {
      await eventually('every sandbox to be released', () => this.sandboxes().length === 0, 30_000);
    } finally {
      await this.cli(['down']);
      this.disk?.unmount();
      rmSync(this.folder, { recursive: true, force: true });
    }
  }

  /** The checkout may be where only root can look, so the other user gets a linked copy. */
  async #handToNobody() {
    const copy = join(this.folder, 'writ');
    mkdirSync(join(copy, 'bin'), { recursive: true });
    const link = (sources, target) =>
      mustRun(['sh', '-c', 'cp -al "$@" 2>/dev/null || cp -a "$@"', 'sh', ...sources, target]);
    await link(
      ['dist', 'node_modules', 'examples', 'package.json'].map((name) => join(ROOT, name)),
      copy,
    );
    await link([process.execPath, findTemporal()], join(copy, 'bin'));
    chmodSync(this.folder, 0o755);
    chownSync(this.home, NOBODY, NOBODY);
    this.#command = [join(copy, 'bin/node'), join(copy, 'dist/cli/main.js')];
    this.#user = { uid: NOBODY, gid: NOBODY };
    this.env = {
      ...this.env,
      HOME: this.home,
      PATH: `${dirname(this.#command[0])}:/usr/local/bin:/usr/bin:/bin`,
    };
  }
}
