import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { processesWith, ROOT } from './processes.js';

/** `npm run setup -- --for-tests` builds the image there. All tests share the folder, and so its booted templates. */
export const IMAGE_FOLDER = join(ROOT, '.tools/microvm');

/** The `sandbox` section for microVMs under software emulation. */
export const microvmSettings = (more) => ({
  provider: 'microvm',
  microvm: { accel: 'tcg', folder: IMAGE_FOLDER, ...more },
});

const childrenOf = (pid) => {
  const file = `/proc/${pid}/task/${pid}/children`;
  return existsSync(file) ? readFileSync(file, 'utf8').split(' ').filter(Boolean).map(Number) : [];
};

/** The host's processes that run a sandbox's VM: the script, the jail, and last of all QEMU. */
export function processesOfVm(sandboxId) {
  const own = processesWith(`\0writ-vm-${sandboxId}\0`);
  return own.length === 0 ? [] : [...own, ...childrenOf(own.at(-1))];
}
