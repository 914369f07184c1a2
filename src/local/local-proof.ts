import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { loadConfig } from '../config/config.js';
import { locateHome } from '../config/home.js';
import { blobKey } from '../stores/artifacts/blob-store.js';
import { Signer } from '../stores/audit/signer.js';

// What this home's files can prove with no process running.

/** The public keys in PEM. Undefined if the home has none. */
export function auditKeyOf(home = locateHome()): string | undefined {
  const { keyFile } = loadConfig(home).audit;
  return existsSync(keyFile) ? new Signer(keyFile).publicPem : undefined;
}

/** Where the home's own store keeps a tenant's content. Undefined if it holds nothing of that tenant. */
export function storeOf(tenant: string, home = locateHome()): ((sha256: string) => string) | undefined {
  const { s3, folder = home.artifacts } = loadConfig(home).artifacts;
  const fileOf = (sha256: string): string => join(folder, blobKey(tenant, sha256));
  return !s3 && existsSync(fileOf('')) ? fileOf : undefined;
}
