import { join } from 'node:path';
import { z } from 'zod';
import { imageReference } from '../request/environment.js';
import { pathIn, section } from './fields.js';
import type { Home } from './home.js';

/** The schema of `sandbox.microvm` in writ.yaml. */
export function microvmSection(home: Home) {
  return section({
    accel: z.enum(['kvm', 'tcg']).default('kvm'),
    image: imageReference.default('default'),
    folder: pathIn(home).default(join(home.root, 'images')),
    hostUid: z.int().min(1, 'must not be root').default(65_532),
  });
}

export type MicrovmConfig = z.output<ReturnType<typeof microvmSection>>;
