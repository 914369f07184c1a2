import { mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';

/** Input files of a process, which a provider also shows in place of the system's and Java's trust stores. */
export const TRUST_FILES = { pem: 'ca.pem', java: 'cacerts' };

/** A provider makes this folder writable for the agent. On Red Hat and SUSE it is a link to their own folder. */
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

/** Replaces the image's trust stores with links to the trust files in the folder `inputs`. */
export function linkTrustStores(inputs: string): void {
  for (const [name, file] of Object.entries(STORES)) {
    const path = join(TRUST_FOLDER, name);
    const staged = `${path}.new`;
    try {
      mkdirSync(dirname(path), { recursive: true });
      rmSync(staged, { force: true });
      symlinkSync(join(inputs, file), staged);
      renameSync(staged, path);
    } catch {
      // An image may have anything at this path. Tools still find the trust files through their variables.
    }
  }
}
