import { join } from 'node:path';
import { ROOT } from './processes.js';

/** `npm run setup -- --for-tests` builds the image there. All tests share the folder, and so its booted templates. */
export const IMAGE_FOLDER = join(ROOT, '.tools/microvm');

/** The `sandbox` section for microVMs under software emulation. */
export const microvmSettings = (more) => ({
  provider: 'microvm',
  microvm: { accel: 'tcg', folder: IMAGE_FOLDER, ...more },
});
