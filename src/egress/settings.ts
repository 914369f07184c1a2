import type { Credentials, RegistryName, Targets } from '../shared/network/targets.js';

export interface OAuthClient {
  tokenUrl: string;
  clientId: string;
  clientSecret: string;
  scope?: string;
  audience?: string;
  /** Where the client's login goes. */
  authentication: 'basic' | 'body';
}

export type Minting = { oauth2: OAuthClient } | { command: string[]; lifetimeMs?: number };

interface CompanyProxy extends Pick<Credentials, 'basic'> {
  url: string;
  /** Hosts that are dialled directly. */
  except: string[];
}

/** Both parts may hold `*`. */
export interface PackagePattern {
  name: string;
  version?: string;
}

export interface RegistrySettings extends Credentials {
  mirror?: string;
  /** Absent allows all. */
  allow?: PackagePattern[];
  deny: PackagePattern[];
  minimumAgeMs: number;
}

export interface EgressSettings {
  targets: Targets;
  minted: Record<string, Minting>;
  proxy?: CompanyProxy;
  /** Name servers to ask in place of the host's resolver. */
  dns?: string[];
  /** PEM certificates to trust beside the host's. */
  ca?: string;
  registries: Record<RegistryName, RegistrySettings>;
  cache: { folder: string; maxMb: number };
  authorityFile: string;
  /** Where Writ itself listens on this machine. */
  ownPorts: number[];
}
