import type { RegistryName } from '../../shared/network/targets.js';
import type { Ecosystem } from './ecosystem.js';
import { npm } from './npm.js';
import { pypi } from './pypi.js';

/** The registries whose indexes Writ rewrites. apt's are signed, so `AptRegistry` serves those. */
export const ecosystems: Record<Exclude<RegistryName, 'apt'>, Ecosystem> = { npm, pypi };
