import { chmodSync, mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Input files of a process, which a provider also shows in place of the system's and Java's trust stores. */
export const TRUST_FILES = { pem: 'ca.pem', java: 'cacerts' };

/** A provider mounts a small, empty folder here. On Red Hat and SUSE this path is a link to their own folder. */
export const TRUST_FOLDER = '/etc/ssl/certs';

const STORES = {
  // Debian, Alpine and distroless images.
  'ca-certificates.crt': TRUST_FILES.pem,
  // Red Hat.
  'ca-bundle.crt': TRUST_FILES.pem,
  // Where OpenSSL looks for the proxy's authority if its bundle is elsewhere: the hash of "CN=Writ proxy authority".
  '89d7635b.0': TRUST_FILES.pem,
  // Debian's and Alpine's JDKs.
  'java/cacerts': TRUST_FILES.java,
};

/** Makes the system's and Java's trust stores links to the trust files in `folder`. */
export function linkTrustStores(folder: string): void {
  try {
    // A runtime may give the mount the mode that the image has at its path.
    if (process.getuid?.() === 0) chmodSync(TRUST_FOLDER, 0o755);
    for (const [name, file] of Object.entries(STORES)) {
      const path = join(TRUST_FOLDER, name);
      const draft = `${path}.new`;
      mkdirSync(dirname(path), { recursive: true });
      rmSync(draft, { force: true });
      symlinkSync(join(folder, file), draft);
      renameSync(draft, path);
    }
  } catch {
    // A workload with the agent's user id can put anything there. Tools still find the files through their variables.
  }
}
