import type { Config } from '../config/config.js';
import type { Home } from '../config/home.js';
import type { EgressSettings } from '../egress/settings.js';

/** Collects the egress proxy's settings from writ.yaml and the home folder. */
export function egressSettingsOf(home: Home, config: Config, ownPorts: number[]): EgressSettings {
  const { cacheMb, ...registries } = config.packages;
  return {
    ...config.egress,
    targets: config.targets,
    minted: config.secrets.minted,
    registries,
    cache: { folder: home.packages, maxMb: cacheMb },
    stagingFolder: home.staging,
    authorityFile: home.proxyAuthority,
    ownPorts,
  };
}
