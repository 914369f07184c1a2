import { createHash } from 'node:crypto';

const MAGIC = 0xfeedfeed;
const VERSION = 2;
const TRUSTED_CERTIFICATE = 2;
/** The password of every JDK's `cacerts`. It only keys the checksum. */
const PASSWORD = 'changeit';
/** The format adds this text to its checksum. */
const CHECKSUM_SALT = 'Mighty Aphrodite';

function integer(value: number, bytes: 2 | 4): Buffer {
  const encoded = Buffer.alloc(bytes);
  encoded.writeUIntBE(value, 0, bytes);
  return encoded;
}

const ascii = (text: string): Buffer[] => [integer(text.length, 2), Buffer.from(text)];

/** Encodes PEM certificates as a trust store in the JKS format, which every version of Java reads. */
export function javaKeystoreOf(certificates: string[]): Buffer {
  const entries = certificates.flatMap((pem, index) => {
    const der = Buffer.from(pem.replace(/-----[^-]+-----/g, ''), 'base64');
    const createdAt = Buffer.alloc(8);
    return [
      integer(TRUSTED_CERTIFICATE, 4),
      ...ascii(`writ-${index}`),
      createdAt,
      ...ascii('X.509'),
      integer(der.length, 4),
      der,
    ];
  });
  const body = Buffer.concat([
    integer(MAGIC, 4),
    integer(VERSION, 4),
    integer(certificates.length, 4),
    ...entries,
  ]);
  const password = Buffer.from(PASSWORD, 'utf16le').swap16();
  return Buffer.concat([
    body,
    createHash('sha1').update(password).update(CHECKSUM_SALT).update(body).digest(),
  ]);
}
