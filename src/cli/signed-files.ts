import { createPublicKey, type KeyObject } from 'node:crypto';
import { auditKeyOf } from '../local/offline-verification.js';
import { type Envelope, envelopeSchema } from '../shared/dsse.js';
import { messageOf, WritError } from '../shared/errors.js';
import { validate } from '../shared/validate.js';
import { type CommonOptions, connect } from './connect.js';
import { readText } from './request-file.js';

export interface KeyOptions extends CommonOptions {
  key?: string;
}

export function parseJson(text: string, what: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new WritError(
      'invalid_request',
      `${what} is not JSON (${messageOf(cause)}). Check which file it is.`,
    );
  }
}

export async function readEnvelope(file: string): Promise<Envelope> {
  return validate(
    envelopeSchema,
    parseJson(await readText(file), file),
    'invalid_request',
    `${file}, as a signed envelope,`,
  );
}

/** The installation's public audit key, read from this home or else from the gateway. */
export async function installationKey(options: CommonOptions): Promise<string> {
  return (!process.env.WRIT_URL && auditKeyOf()) || (await (await connect(options)).admin.keys()).auditKeys;
}

/** The keys to verify signatures with: those in the --key file, or else the installation's. */
export async function trustedKeys(options: KeyOptions): Promise<KeyObject[]> {
  if (options.key !== undefined) return publicKeysIn(await readText(options.key), options.key);
  if (!process.env.WRIT_URL && !auditKeyOf())
    throw new WritError(
      'invalid_request',
      'This home has no audit key. Give --key, with what `writ audit key` prints.',
    );
  return publicKeysIn(await installationKey(options), "The installation's key");
}

function publicKeysIn(text: string, what: string): KeyObject[] {
  try {
    const keys = (text.match(/-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----/g) ?? []).map((pem) =>
      createPublicKey(pem.replace(/\r\n?/g, '\n')),
    );
    if (keys.length > 0 && keys.every((key) => key.asymmetricKeyType === 'ed25519')) return keys;
    throw new Error('it holds no Ed25519 public key in PEM');
  } catch (cause) {
    throw new WritError(
      'invalid_request',
      `${what} cannot be used: ${messageOf(cause)}. Save what \`writ audit key\` prints.`,
    );
  }
}
