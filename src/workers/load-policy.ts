import type { Config } from '../config/config.js';
import { CedarPolicy } from '../policy/cedar-policy.js';

export const loadPolicy = ({ policy, targets }: Config): CedarPolicy => new CedarPolicy(policy, targets);
