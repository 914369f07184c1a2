// Fills the runtime folder, so that the agent can run in any image. It runs once, in an image that has Node, from a
// subfolder of the runtime folder that holds the agent's files and a static `busybox`.
//
// Each file appears in one step, and the entry point appears last. So an install can be repeated, or run beside another.

import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  copyFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { basename, dirname, join } from 'node:path';
import { rootCertificates } from 'node:tls';
import { fileURLToPath } from 'node:url';
import { javaKeystoreOf } from './network/java-keystore.js';
import { SOCKET_FOLDER } from './network/messages.js';
import { TRUST_FILES } from './network/trust-stores.js';
import { FALLBACK_UTILITIES, RUNTIME_FOLDER, SETTINGS_VARIABLE, UTILITIES } from './protocol/messages.js';
import { CONFINE_PROGRAM, confineProgram } from './system/confine-program.js';

const LIBRARIES = `${RUNTIME_FOLDER}/lib`;
/** Threads count against the container's limit of processes. V8's own flags are not used: they slow Node's start. */
const NODE_FLAGS = '--v8-pool-size=1';
/** glibc's loader always loads the libraries that this file of the image names. */
const PRELOAD_FILE = '/etc/ld.so.preload';

const staging = dirname(fileURLToPath(import.meta.url));
const sharedObjects = (): string[] =>
  (process.report.getReport() as { sharedObjects: string[] }).sharedObjects;

function install(path: string, make: (draft: string) => void, mode?: number): void {
  const draft = join(staging, 'draft');
  make(draft);
  if (mode) chmodSync(draft, mode);
  mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
  renameSync(draft, path);
}

const copy = (source: string, path: string, mode: number): void =>
  install(path, (draft) => copyFileSync(source, draft), mode);

const loader = sharedObjects().find((path) => /^ld-(linux|musl)/.test(basename(path)));
if (!loader) throw new Error("This image's Node is not linked against glibc or musl");
const koffi = join(staging, `koffi-${loader.includes('ld-musl') ? 'musl' : 'linux'}_${process.arch}.node`);
// Loading koffi adds its libraries to the list.
createRequire(import.meta.url)(koffi);

for (const library of sharedObjects())
  if (library.startsWith('/') && ![koffi, loader, process.execPath].includes(library))
    copy(library, join(LIBRARIES, basename(library)), 0o555);
const withoutPreload = readFileSync(loader, 'latin1').replaceAll(
  `${PRELOAD_FILE}\0`,
  `${RUNTIME_FOLDER}/none\0`.padEnd(PRELOAD_FILE.length + 1, '\0'),
);
install(join(LIBRARIES, basename(loader)), (draft) => writeFileSync(draft, withoutPreload, 'latin1'), 0o555);
copy(process.execPath, `${RUNTIME_FOLDER}/node`, 0o555);
copy(koffi, `${RUNTIME_FOLDER}/koffi.node`, 0o555);
copy(join(staging, 'agent.cjs'), `${RUNTIME_FOLDER}/agent.cjs`, 0o444);
install(CONFINE_PROGRAM, (draft) => writeFileSync(draft, confineProgram(process.arch)), 0o111);
for (const name of readdirSync(join(staging, 'defaults'), { recursive: true, encoding: 'utf8' })) {
  const source = join(staging, 'defaults', name);
  if (statSync(source).isFile()) copy(source, join(RUNTIME_FOLDER, 'defaults', name), 0o555);
}

// The trust stores of a sandbox that has had no network, since its image's own are hidden.
install(
  join(RUNTIME_FOLDER, TRUST_FILES.pem),
  (draft) => writeFileSync(draft, `${rootCertificates.join('\n')}\n`),
  0o444,
);
install(
  join(RUNTIME_FOLDER, TRUST_FILES.java),
  (draft) => writeFileSync(draft, javaKeystoreOf([...rootCertificates])),
  0o444,
);
mkdirSync(SOCKET_FOLDER, { recursive: true });
chmodSync(dirname(SOCKET_FOLDER), 0o700);

const busybox = join(staging, 'busybox');
copy(busybox, `${UTILITIES}/busybox`, 0o111);
for (const applet of execFileSync(busybox, ['--list'], { encoding: 'utf8' }).split('\n'))
  if (applet && applet !== 'busybox') {
    install(`${UTILITIES}/${applet}`, (draft) => symlinkSync('busybox', draft));
    install(`${FALLBACK_UTILITIES}/${applet}`, (draft) => symlinkSync('../sh', draft));
  }

// The image's variables, such as NODE_OPTIONS, are kept for workloads and must not affect the agent.
const start = `exec ${UTILITIES}/env -i ${SETTINGS_VARIABLE}="$${SETTINGS_VARIABLE}" OPENSSL_CONF=/dev/null \\
  IMAGE_EXPORTS="$(unset ${SETTINGS_VARIABLE} PWD SHLVL; export -p)" \\
  ${join(LIBRARIES, basename(loader))} --library-path ${LIBRARIES} \\
  ${RUNTIME_FOLDER}/node ${NODE_FLAGS} ${RUNTIME_FOLDER}/agent.cjs
`;
install(`${RUNTIME_FOLDER}/start`, (draft) => writeFileSync(draft, start), 0o444);
// A folder that ends with its pod need not outlive a crash, and a sync would flush all of the node's disk.
if (!process.argv.includes('--no-sync')) execFileSync(`${UTILITIES}/sync`, ['-f', RUNTIME_FOLDER]);
copy(busybox, `${RUNTIME_FOLDER}/sh`, 0o555);
rmSync(staging, { recursive: true });
