import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { loadConfig } from '../config/config.js';
import { locateHome } from '../config/home.js';
import { blobKey } from '../stores/artifacts/blob-store.js';
import { Signer } from '../stores/audit/signer.js';

// Reads the audit keys and artifacts straight from a home's files, to verify receipts while no stack runs.

/** The public audit keys in PEM, or undefined if the home has none. */
export function auditKeyOf(home = locateHome()): string | undefined {
  const { keyFile } = loadConfig(home).audit;
  return existsSync(keyFile) ? new Signer(keyFile).publicPem : undefined;
}

/**
 * Returns a function from a content hash to its file, or undefined if the home stores no artifacts of the
 * tenant.
 */
export function artifactFileLocator(
  tenant: string,
  home = locateHome(),
): ((sha256: string) => string) | undefined {
  const { s3, folder = home.artifacts } = loadConfig(home).artifacts;
  const fileOf = (sha256: string): string => join(folder, blobKey(tenant, sha256));
  return !s3 && existsSync(fileOf('')) ? fileOf : undefined;
}
