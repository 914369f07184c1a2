import type { RegistryName } from '../../shared/network/targets.js';
import type { Ecosystem } from './ecosystem.js';
import { npm } from './npm.js';
import { pypi } from './pypi.js';

export const ecosystems: Record<RegistryName, Ecosystem> = { npm, pypi };
