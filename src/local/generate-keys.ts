import { existsSync, mkdirSync } from 'node:fs';
import { installationOf, locateHome } from '../config/home.js';
import { messageOf, WritError } from '../shared/errors.js';
import { Signer } from '../stores/audit/signer.js';
import { historyKeyIn } from '../stores/history-codec.js';
import { secretKeyIn } from '../stores/secrets.js';

/**
 * Writes the files that the processes of one installation share, for those who hand them out before any process
 * starts. A file that exists is kept. Returns the paths of the files that changed.
 */
export function generateKeys(folder: string, { rotateAudit = false }): string[] {
  const home = locateHome(folder);
  const signer = new Signer(home.auditKey);
  if (rotateAudit) {
    // A new file would lack the older keys, which verify all that was signed so far.
    if (!existsSync(home.auditKey))
      throw new WritError(
        'not_found',
        `There is no ${home.auditKey} to add a key to. Put the installation's there.`,
      );
    signer.rotate();
    return [home.auditKey];
  }
  try {
    mkdirSync(home.root, { recursive: true, mode: 0o700 });
  } catch (cause) {
    throw new WritError(
      'invalid_request',
      `${folder} cannot hold the keys (${messageOf(cause)}). Name a folder.`,
    );
  }
  const makers: [string, () => unknown][] = [
    [home.secretKey, () => secretKeyIn(home.secretKey)],
    [home.historyKey, () => historyKeyIn(home.historyKey)],
    [home.auditKey, () => signer.publicKeys],
    [home.installation, () => installationOf(home)],
  ];
  const missing = makers.filter(([path]) => !existsSync(path));
  for (const [, make] of missing) make();
  return missing.map(([path]) => path);
}
