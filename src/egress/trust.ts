import { rootCertificates } from 'node:tls';
import { readIfExists } from '../stores/private-file.js';

/** Where Debian, Red Hat, SUSE and macOS keep their bundles. */
const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];

/** Extracts the distinct PEM certificates, so that a private key in the same file never reaches a sandbox. */
export function certificatesIn(texts: (string | undefined)[]): string[] {
  const found = texts.flatMap(
    (text) => text?.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [],
  );
  return [...new Map(found.map((pem) => [pem.replace(/\s/g, ''), pem])).values()];
}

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
