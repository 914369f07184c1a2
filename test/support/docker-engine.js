import { cpSync, mkdirSync, readdirSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import Docker from 'dockerode';
import which from 'which';
import { addBusybox, addLibraries, addProgram } from './images/programs.js';
import { eventually, isRoot, mustRun, run, startServer, temporaryFolder } from './processes.js';

export const REGISTRY = '127.0.0.1:5000';
export const IMAGE = 'writ-test/tools:1';
export const HELPER_IMAGE = 'writ-test/busybox:1';
/** Holds one program and nothing else: no shell, no libc, no /tmp. */
export const BARE_IMAGE = 'writ-test/bare:1';
export const OTHER_RUNTIME = 'other-runc';

/** For each test image, a function that fills an empty folder with the image's files. */
export const IMAGE_CONTENTS = {
  [HELPER_IMAGE]: addBusybox,
  [BARE_IMAGE]: (root) => cpSync(which.sync('busybox'), join(root, 'echo'), { dereference: true }),
  async [IMAGE](root) {
    await addBusybox(root);
    for (const program of ['/bin/bash', '/usr/bin/git', '/usr/bin/curl', process.execPath])
      await addProgram(root, program);
    await addClients(root);
  },
};

/** Why no private engine can start here, or undefined. */
export function dockerObstacle() {
  const missing = ['dockerd', 'docker-registry', 'busybox'].some(
    (name) => !which.sync(name, { nothrow: true }),
  );
  return !isRoot || missing ? 'needs root and Docker: run the tests with sudo' : undefined;
}

/** An engine with a network and a /run of its own, so that it reaches no registry or daemon but the test's. */
export async function startDockerDaemon(networkFlags) {
  const folder = temporaryFolder('docker');
  const at = (name) => join(folder, name);
  const cgroup = `writ-test-${basename(folder)}`;
  writeFileSync(
    at('daemon.json'),
    JSON.stringify({ runtimes: { [OTHER_RUNTIME]: { path: which.sync('runc') } } }),
  );
  const dockerd = startServer(
    [
      ...[
        'unshare',
        '--net',
        '--mount',
        'sh',
        '-c',
        'mount -t tmpfs run /run && ip link set lo up && exec "$@"',
        'sh',
      ],
      ...[
        'dockerd',
        '--config-file',
        at('daemon.json'),
        '-H',
        `unix://${at('docker.sock')}`,
        '--pidfile',
        at('pid'),
      ],
      ...['--data-root', at('data'), '--exec-root', at('exec'), `--cgroup-parent=${cgroup}`],
      ...networkFlags,
    ],
    at('dockerd.log'),
  );
  const docker = dockerAt(at('docker.sock'));
  await eventually('the Docker engine', () => docker.ping().catch(() => false));
  return {
    folder,
    docker,
    socketPath: at('docker.sock'),
    /** Put before a command, to run it in the engine's network. */
    inNetwork: ['nsenter', '--target', String(dockerd.pid), '--net'],
    async stop() {
      await dockerd.stop();
      await run(['find', '/sys/fs/cgroup', '-depth', '-type', 'd', '-path', `*/${cgroup}*`, '-delete']);
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/** A private engine with no bridge, with a registry and the images that the provider's tests use. */
export async function startDockerEngine() {
  const { folder, docker, socketPath, inNetwork, stop } = await startDockerDaemon([
    '--bridge=none',
    ...['--iptables=false', '--ip6tables=false', '--ip-forward=false', '--ip-masq=false'],
  ]);
  const at = (name) => join(folder, name);
  writeFileSync(
    at('registry.yml'),
    JSON.stringify({
      version: '0.1',
      storage: { filesystem: { rootdirectory: at('registry') } },
      http: { addr: REGISTRY },
    }),
  );
  const registry = startServer(
    [...inNetwork, 'docker-registry', 'serve', at('registry.yml')],
    at('registry.log'),
  );

  for (const [index, [name, fill]] of Object.entries(IMAGE_CONTENTS).entries())
    await importImage(docker, at(`image-${index}`), name, fill);

  return {
    socketPath,
    async stop() {
      await registry.stop();
      await stop();
    },
  };
}

/** The `sandbox` section of a writ.yaml that uses this engine. */
export function dockerSettings(socketPath) {
  return {
    provider: 'docker',
    docker: { host: `unix://${socketPath}`, image: IMAGE, helperImage: HELPER_IMAGE, relayImage: IMAGE },
  };
}

export const dockerAt = (socketPath) => new Docker({ socketPath, host: undefined, protocol: 'http' });

export function finish(docker, stream) {
  return new Promise((resolve, reject) =>
    docker.modem.followProgress(stream, (error, events) => (error ? reject(error) : resolve(events))),
  );
}

export async function importImage(docker, root, name, fill) {
  mkdirSync(root);
  await fill(root);
  await mustRun(['tar', '-cf', `${root}.tar`, '-C', root, '.']);
  const [repo, tag] = name.split(':');
  await finish(docker, await docker.importImage(`${root}.tar`, { repo, tag }));
}

/** git over HTTP, npm, and Debian's Python with pip. */
async function addClients(root) {
  const copy = (path, to = path) =>
    cpSync(realpathSync(path), join(root, to), { recursive: true, verbatimSymlinks: true });
  for (const helper of ['git-remote-http', 'git-remote-https'])
    await addProgram(root, `/usr/lib/git-core/${helper}`);
  copy(dirname(dirname(realpathSync(which.sync('npm')))), '/lib/npm');
  symlinkSync('/lib/npm/bin/npm-cli.js', join(root, 'bin/npm'));
  const python = realpathSync('/usr/bin/python3');
  const library = `/usr/lib/${basename(python)}`;
  for (const path of [library, '/usr/lib/python3/dist-packages/pip']) copy(path);
  copy(python, '/usr/bin/python3');
  symlinkSync('/bin/env', join(root, 'usr/bin/env'));
  const modules = readdirSync(`${library}/lib-dynload`).map((name) => `${library}/lib-dynload/${name}`);
  await addLibraries(root, [python, ...modules]);
  // Programs that were built for an older glibc, such as Claude Code, name these beside libc.
  const libraries = dirname((await mustRun(['ldd', python])).match(/\/\S+libc\.so\.6/)[0]);
  for (const name of ['librt.so.1', 'libpthread.so.0', 'libdl.so.2', 'libutil.so.1'])
    copy(join(libraries, name));
}
