import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
import { MiB } from '../../shared/limits.js';
import type { Argv } from '../argv.js';
import { contentOf } from '../content.js';
import type { FileToPack } from '../transfer.js';
import { DEFAULT_FILES } from './defaults.js';

// The agent brings its own runtime: Node from one image, a static BusyBox from another, and its own files from this
// package. A provider puts `agentFiles` and a file `busybox` in a subfolder of `RUNTIME_FOLDER`, and runs
// `installCommand` in the image that has Node. Sandboxes then mount that folder read-only.

/** A container's command line. Its program exists only once the install is complete. */
export const AGENT_COMMAND: Argv = [`${RUNTIME_FOLDER}/sh`, `${RUNTIME_FOLDER}/start`];
/** Added to a container's limits, so that the agent and Writ's scripts do not use up a workload's budget. */
export const AGENT_MEMORY_BYTES = 64 * MiB;
export const AGENT_TASKS = 8;

const GUEST_FOLDER = fileURLToPath(new URL('../../guest/', import.meta.url));
/** Made by scripts/build.js. */
const BUNDLES = ['agent.cjs', 'install.cjs'];
const KOFFI_FOLDER = dirname(createRequire(import.meta.url).resolve('koffi'));

export const installCommand = (staging: string): Argv => ['node', `${staging}/install.cjs`];

const readBundle = (name: string): Buffer => readFileSync(join(GUEST_FOLDER, name));

/** The agent's files, by their paths in the staging folder. The install picks the one build of koffi that it needs. */
export function agentFiles(
  builds = ['linux_x64', 'linux_arm64', 'musl_x64', 'musl_arm64'],
): Record<string, FileToPack> {
  return Object.fromEntries([
    ...BUNDLES.map((name) => [name, contentOf(readBundle(name))]),
    ...DEFAULT_FILES.map(([path, content]) => [path, contentOf(content)]),
    ...builds.map((build) => [
      `koffi-${build}.node`,
      contentOf(readFileSync(join(KOFFI_FOLDER, 'build/koffi', build, 'koffi.node'))),
    ]),
  ]);
}

/** Names a runtime folder by what it is made from. */
export function runtimeHash(images: string[]): string {
  const hash = createHash('sha256')
    .update(JSON.stringify([images, DEFAULT_FILES]))
    .update(readFileSync(join(KOFFI_FOLDER, 'package.json')));
  for (const name of BUNDLES) hash.update(readBundle(name));
  return hash.digest('hex').slice(0, 16);
}
