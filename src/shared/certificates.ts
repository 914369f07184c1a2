/** The distinct PEM certificates in the texts. A private key in the same file is left out, so no sandbox gets it. */
export function certificatesIn(texts: (string | undefined)[]): string[] {
  const found = texts.flatMap(
    (text) => text?.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [],
  );
  return [...new Map(found.map((pem) => [pem.replace(/\s/g, ''), pem])).values()];
}
