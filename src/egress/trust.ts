import { rootCertificates } from 'node:tls';
import { certificatesIn, SYSTEM_BUNDLES } from '../shared/certificates.js';
import { readIfExists } from '../stores/private-file.js';

/** The certificate authorities that the host trusts. Node's own list is used if the host has no bundle. */
export function hostCertificates(): string[] {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = process.env;
  const read = (files: (string | undefined)[]): string[] =>
    certificatesIn(files.map((file) => file && readIfExists(file)));
  const system = read(SYSTEM_BUNDLES);
  return certificatesIn([
    ...(system.length > 0 ? system : rootCertificates),
    ...read([SSL_CERT_FILE, NODE_EXTRA_CA_CERTS]),
  ]);
}
