import 'reflect-metadata';
import { KeyObject, webcrypto } from 'node:crypto';
import { createSecureContext, type SecureContext } from 'node:tls';
import * as x509 from '@peculiar/x509';
import { LRUCache } from 'lru-cache';
import { isAddress } from '../shared/network/rule.js';
import { readOrCreateState, readState } from '../stores/private-file.js';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;
const HOSTS_KEPT = 1000;

interface Stored {
  certificate: string;
  key: string;
}

const newKeys = (): Promise<webcrypto.CryptoKeyPair> =>
  webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);

const validFor = (days: number): { notBefore: Date; notAfter: Date } => ({
  notBefore: new Date(Date.now() - DAY_MS),
  notAfter: new Date(Date.now() + days * DAY_MS),
});

/**
 * The certificate authority that signs the certificates which the proxy shows to workloads. Only sandboxes
 * trust this authority. Its key is stored on disk, so that a running workload still trusts the proxy after
 * the worker restarts.
 */
export class CertificateAuthority {
  readonly #contexts = new LRUCache<string, { context: Promise<SecureContext>; madeAt: number }>({
    max: HOSTS_KEPT,
  });

  private constructor(
    readonly certificate: string,
    private readonly signingKey: webcrypto.CryptoKey,
    private readonly leafKeys: webcrypto.CryptoKeyPair,
  ) {}

  static async open(file: string): Promise<CertificateAuthority> {
    const stored = readState<Stored>(file) ?? (await createAuthority());
    const { certificate, key } = readOrCreateState(file, () => stored);
    const signingKey = await webcrypto.subtle.importKey(
      'pkcs8',
      Buffer.from(key, 'base64'),
      ALGORITHM,
      false,
      ['sign'],
    );
    return new CertificateAuthority(certificate, signingKey, await newKeys());
  }

  /** Returns a TLS server context with a certificate for `host`. A context is cached for a day. */
  contextFor(host: string): Promise<SecureContext> {
    const kept = this.#contexts.get(host);
    if (kept && Date.now() - kept.madeAt < DAY_MS) return kept.context;
    const context = this.#sign(host);
    this.#contexts.set(host, { context, madeAt: Date.now() });
    return context;
  }

  async #sign(host: string): Promise<SecureContext> {
    const issuer = new x509.X509Certificate(this.certificate);
    const leaf = await x509.X509CertificateGenerator.create({
      subject: 'O=Writ proxy',
      issuer: issuer.subjectName,
      publicKey: this.leafKeys.publicKey,
      signingKey: this.signingKey,
      signingAlgorithm: ALGORITHM,
      ...validFor(7),
      extensions: [
        new x509.SubjectAlternativeNameExtension([{ type: isAddress(host) ? 'ip' : 'dns', value: host }]),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        // Python 3.13 refuses a chain without key identifiers.
        await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
      ],
    });
    const key = KeyObject.from(this.leafKeys.privateKey).export({ type: 'pkcs8', format: 'pem' });
    return createSecureContext({ cert: leaf.toString('pem'), key });
  }
}

async function createAuthority(): Promise<Stored> {
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: 'CN=Writ proxy authority',
    keys,
    signingAlgorithm: ALGORITHM,
    ...validFor(20 * 365),
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  const key = Buffer.from(await webcrypto.subtle.exportKey('pkcs8', keys.privateKey)).toString('base64');
  return { certificate: certificate.toString('pem'), key };
}
