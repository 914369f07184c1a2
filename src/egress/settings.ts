import type { Credentials, RegistryName, Targets } from '../shared/network/targets.js';

export interface OAuthClient {
  tokenUrl: string;
  clientId: string;
  clientSecret: string;
  scope?: string;
  audience?: string;
  /** Whether the client's id and secret are sent as Basic authentication or in the form. */
  authentication: 'basic' | 'body';
}

/** How a short-lived secret is obtained. */
export type Minting = { oauth2: OAuthClient } | { command: string[]; lifetimeMs?: number };

interface CompanyProxy extends Pick<Credentials, 'basic'> {
  url: string;
  /** Hosts that are dialled directly. */
  except: string[];
}

/** The name and the version may each contain `*`. */
export interface PackagePattern {
  name: string;
  version?: string;
}

export interface RegistrySettings extends Credentials {
  mirror?: string;
  /** Without this list, every package is allowed. */
  allow?: PackagePattern[];
  deny: PackagePattern[];
  minimumAgeMs: number;
}

export interface EgressSettings {
  targets: Targets;
  /** How to obtain each short-lived secret, by the secret's name. */
  minted: Record<string, Minting>;
  proxy?: CompanyProxy;
  /** Name servers to ask in place of the host's resolver. */
  dns?: string[];
  /** PEM certificates to trust beside the host's. */
  ca?: string;
  registries: Record<RegistryName, RegistrySettings>;
  cache: { folder: string; maxMb: number };
  /** Where a large request body waits while it is hashed for a signature. */
  stagingFolder: string;
  /** The file that stores the proxy's certificate authority, with its key. */
  authorityFile: string;
  /** The ports that Writ itself listens on, which no workload may reach. */
  ownPorts: number[];
}
