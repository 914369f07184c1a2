/** Where Debian, Red Hat, SUSE and macOS keep their bundles of trusted certificates. */
export const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];

/** The distinct PEM certificates in the texts. A private key in the same file is left out, so no sandbox gets it. */
export function certificatesIn(texts: (string | undefined)[]): string[] {
  const found = texts.flatMap(
    (text) => text?.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [],
  );
  return [...new Map(found.map((pem) => [pem.replace(/\s/g, ''), pem])).values()];
}
