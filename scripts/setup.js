// Installs and builds all that Writ needs. Runs before `npm ci`, so it imports only Node's own modules.
//   --for-tests   also the servers that tests and benchmarks start
//   --for-images  also what builds a stand-in for the Dockerfile's base image
//   --for-bench   also what the benchmark's peers need

import { spawn, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';

const forTests = process.argv.includes('--for-tests');
const forImages = process.argv.includes('--for-images');
const isRoot = process.getuid?.() === 0;
const say = (message) => console.error(`setup: ${message}`);
const has = (program) => spawnSync('sh', ['-c', 'command -v "$0"', program]).status === 0;
const forMicrovms = forTests && process.arch === 'x64' && has('apt-get');

function run(program, ...args) {
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
  if (spawnSync(program, args, { stdio: ['ignore', 2, 2], env }).status === 0) return;
  say(`\`${[program, ...args].join(' ')}\` failed. Fix the cause shown above and run this again.`);
  process.exit(1);
}

function installModules() {
  const stamp = 'node_modules/.writ-lock-hash';
  const hash = createHash('sha256').update(readFileSync('package-lock.json')).digest('hex');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === hash) return;
  say('installing Node modules');
  run('npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund');
  writeFileSync(stamp, hash);
}

async function installSystemPackages() {
  if (process.platform !== 'linux') return;
  const wanted = { bwrap: 'bubblewrap', git: 'git', nsenter: 'util-linux' };
  if (isRoot) wanted['mkfs.ext4'] = 'e2fsprogs';
  // Only terminals need it, so an ordinary user's start does not wait for it.
  if (isRoot || forTests) wanted.script = 'bsdutils';
  if (forTests) {
    Object.assign(wanted, { curl: 'curl', openssl: 'openssl', ps: 'procps', '/usr/bin/pip3': 'python3-pip' });
    Object.assign(wanted, { chromium: 'chromium', Xvfb: 'xvfb', xdotool: 'xdotool' });
    Object.assign(wanted, {
      mvn: 'maven',
      javac: 'default-jdk-headless',
      gpg: 'gpg',
      'gpg-agent': 'gpg-agent',
    });
    Object.assign(wanted, { '/usr/sbin/nft': 'nftables', '/usr/sbin/iptables-restore': 'iptables' });
    if (spawnSync('/usr/bin/python3', ['-c', 'import tkinter']).status !== 0) wanted.tkinter = 'python3-tk';
    if (spawnSync('/usr/bin/python3', ['-c', 'import matplotlib']).status !== 0)
      wanted.matplotlib = 'python3-matplotlib';
  }
  if (process.argv.includes('--for-bench')) Object.assign(wanted, { socat: 'socat', rg: 'ripgrep' });
  if (forImages) Object.assign(wanted, { mmdebstrap: 'mmdebstrap', 'dpkg-scanpackages': 'dpkg-dev' });
  if (forMicrovms) {
    Object.assign(wanted, { 'qemu-system-x86_64': 'qemu-system-x86', 'mkfs.erofs': 'erofs-utils' });
    Object.assign(wanted, { mmdebstrap: 'mmdebstrap', fakeroot: 'fakeroot', newuidmap: 'uidmap' });
    Object.assign(wanted, { xz: 'xz-utils', zstd: 'zstd' });
  }
  // The tests' private Docker engine needs root.
  if (isRoot && forTests) {
    Object.assign(wanted, {
      dockerd: 'docker.io',
      'docker-registry': 'docker-registry',
      busybox: 'busybox-static',
      ip: 'iproute2',
      'musl-gcc': 'musl-tools',
      make: 'make',
    });
  }
  const missing = Object.entries(wanted).flatMap(([program, name]) => (has(program) ? [] : [name]));
  if (missing.length === 0) return;

  const { installCommand, installLine } = await import('../dist/sandboxes/install-hint.js');
  const command = installCommand(missing);
  if (!isRoot || !command) {
    say(`${missing.join(', ')} missing. Run this, then try again:\n\n  ${installLine(missing)}\n`);
    // Sandboxes can come from Docker instead.
    if (forTests || !has('docker')) process.exit(1);
    return;
  }
  say(`installing ${missing.join(', ')}`);
  if (command[0] === 'apt-get') run('apt-get', 'update', '-qq');
  run(...command);
}

/** From conda-forge, since a system package would also start the server for the whole machine. */
function installServer(name, program) {
  if (!has(program) && !has(`/usr/sbin/${program}`)) installFromForge(name, program);
}

function installFromForge(name, program, specs = [name]) {
  const prefix = `${process.cwd()}/.tools/${name}`;
  if (existsSync(`${prefix}/bin/${program}`)) return;
  if (!has('micromamba')) return say(`some tests need ${name}: put \`micromamba\` on PATH`);
  say(`installing ${name}`);
  run('micromamba', 'create', '-y', '-q', '-p', prefix, '--override-channels', '-c', 'conda-forge', ...specs);
}

/** For a server that conda-forge lacks. Its system package is only unpacked, since installing it could start the server. */
function unpackServer(name, program, systemPackage = name) {
  const prefix = `${process.cwd()}/.tools/${name}`;
  if (has(program) || has(`/usr/sbin/${program}`) || existsSync(prefix)) return;
  if (!has('apt-get')) return say(`some tests need ${name}: put \`${program}\` on PATH`);
  say(`unpacking ${name}`);
  if (isRoot) run('apt-get', 'update', '-qq');
  const plan = spawnSync('apt-get', ['install', '--simulate', '--no-install-recommends', systemPackage]);
  const missingLibraries = String(plan.stdout).match(/(?<=^Inst )lib\S+/gm) ?? [];
  const draft = `${prefix}.partial`;
  rmSync(draft, { recursive: true, force: true });
  mkdirSync(draft, { recursive: true });
  run('env', '-C', draft, 'apt-get', 'download', '-qq', systemPackage, ...missingLibraries);
  for (const file of readdirSync(draft)) run('dpkg-deb', '--extract', `${draft}/${file}`, draft);
  mkdirSync(`${draft}/bin`, { recursive: true });
  const launcher = `#!/bin/sh
root=$(dirname "$0")/..
LD_LIBRARY_PATH=$(echo "$root"/usr/lib/*-linux-gnu*) exec "$root/usr/sbin/${program}" "$@"
`;
  writeFileSync(`${draft}/bin/${program}`, launcher, { mode: 0o755 });
  renameSync(draft, prefix);
}

/** The clients that tests run in a sandbox, beside the host's own npm. */
function installPackageManagers() {
  const prefix = '.tools/package-managers';
  const clients = {
    'npm-12': 'npm@12.2.3',
    'pnpm-9': 'pnpm@9.15.9',
    'pnpm-11': 'pnpm@11.29.1',
    'yarn-1': 'yarn@1.22.22',
    'yarn-3': '@yarnpkg/cli-dist@3.8.7',
    'yarn-4': '@yarnpkg/cli-dist@4.19.0',
    stripe: 'stripe@18.5.0',
  };
  if (Object.keys(clients).every((name) => existsSync(`${prefix}/node_modules/${name}`))) return;
  say('installing Yarn, pnpm, npm 12 and the Stripe SDK');
  const flags = [
    '--no-save',
    '--ignore-scripts',
    '--no-bin-links',
    '--no-audit',
    '--no-fund',
    '--loglevel=error',
  ];
  run(
    'npm',
    'install',
    '--prefix',
    prefix,
    ...flags,
    ...Object.entries(clients).map(([name, spec]) => `${name}@npm:${spec}`),
  );
}

/** The coding agents that tests install in a sandbox. Their packages are only downloaded here, and never run. */
function downloadAgents() {
  const folder = '.tools/agents';
  const [claude, codex] = ['2.1.358', '0.177.4'];
  const specs = [
    `@anthropic-ai/claude-code@${claude}`,
    `@anthropic-ai/claude-code-linux-${process.arch}@${claude}`,
    `@openai/codex@${codex}`,
    `@openai/codex@${codex}-linux-${process.arch}`,
    '@google/gemini-cli@0.72.0',
  ];
  const stamp = `${folder}/specs`;
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === specs.join()) return;
  say('downloading Claude Code, Codex and Gemini CLI');
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  run('npm', 'pack', '--ignore-scripts', '--loglevel=error', '--pack-destination', folder, ...specs);
  // The tests' registry needs each manifest, and would take seconds to find one in a large archive.
  for (const file of readdirSync(folder))
    run('sh', '-c', 'tar -xzOf "$0" --occurrence package/package.json >"$0.json"', `${folder}/${file}`);
  writeFileSync(stamp, specs.join());
}

/** GitHub's OpenAPI document. Its package unpacks to 400 MB, so only this one file is kept. */
function downloadGitHubDocument() {
  const folder = '.tools/github-openapi';
  if (existsSync(folder)) return;
  say("downloading GitHub's OpenAPI document");
  const draft = `${folder}.partial`;
  rmSync(draft, { recursive: true, force: true });
  mkdirSync(draft, { recursive: true });
  run(
    'npm',
    'pack',
    '--ignore-scripts',
    '--loglevel=error',
    '--pack-destination',
    draft,
    '@octokit/openapi@24.0.0',
  );
  const archive = `${draft}/${readdirSync(draft)[0]}`;
  run('tar', '-xzf', archive, '-C', draft, '--strip-components=2', 'package/generated/api.github.com.json');
  rmSync(archive);
  renameSync(draft, folder);
}

/** Resolves when the build has ended. If it fails, only the microVM's tests are affected, and they say so. */
async function buildTestImage() {
  if (!forMicrovms || existsSync('.tools/microvm/names/default')) return;
  say('building the microVM image, in the background');
  const child = spawn(process.execPath, ['scripts/build-test-image.js'], { stdio: ['ignore', 2, 2] });
  process.once('exit', () => child.kill());
  await once(child, 'exit');
}

const [major, minor] = process.versions.node.split('.').map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  say(`Writ needs Node 20.19 or newer, and this is ${process.versions.node}.`);
  process.exit(1);
}

installModules();
say('building');
run(process.execPath, 'scripts/build.js');
await installSystemPackages();
const testImage = buildTestImage();
const { ensureTemporal } = await import('../dist/local/temporal-program.js');
await ensureTemporal(say).catch((error) => {
  say(error.message);
  process.exit(1);
});
if (forTests) {
  installServer('seaweedfs', 'weed');
  installServer('postgresql', 'postgres');
  unpackServer('pgbouncer', 'pgbouncer');
  unpackServer('mariadb', 'mariadbd', 'mariadb-server-core');
  installServer('redis-server', 'redis-server');
  installServer('openssh', 'sshd');
  installServer('docker-compose', 'docker-compose');
  installServer('prometheus', 'prometheus');
  // The current LTS, beside whichever Node runs the tests.
  installFromForge('nodejs', 'node', ['nodejs=26']);
  installFromForge('git-lfs', 'git-lfs');
  installPackageManagers();
  downloadGitHubDocument();
  if (process.platform === 'linux') {
    downloadAgents();
    const kubernetes = ['server', 'node', 'client'].map((part) => `kubernetes-${part}=1.34`);
    installFromForge('kubernetes', 'kubelet', [...kubernetes, 'kubernetes-helm', 'etcd', 'cni-plugins']);
  }
}
if (forImages) installFromForge('nodejs-22', 'node', ['nodejs=22']);
await testImage;
say('done');
