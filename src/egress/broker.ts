import { messageOf } from '../shared/errors.js';
import { HEADER_VALUE } from '../shared/fields.js';
import { ownValue } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import type { AwsSettings } from '../shared/network/authorization.js';
import type { Credentials } from '../shared/network/targets.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import { fillSecrets } from '../shared/secrets/template.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { requireSecretValue, type Secrets, type VisibleSecret } from '../stores/secrets.js';
import {
  basicAuthorization,
  FAILURE_KEPT_MS,
  type Minted,
  mintByCommand,
  mintByOAuth,
  USABLE_SHARE,
} from './minting.js';
import type { Minting } from './settings.js';
import type { Upstream } from './upstream.js';

export interface BrokerDependencies {
  operation: Operation;
  secrets: Secrets;
  /** The values to mask in responses and output. The broker adds each secret that it uses. */
  known: KnownSecrets;
  /** How to obtain each short-lived secret, by the secret's name. */
  mintingSettings: Record<string, Minting>;
  /** The HTTP client for calls to OAuth token endpoints. */
  upstream: Upstream;
  /** Aborts when the network session ends. */
  closed: AbortSignal;
}

/**
 * Turns the secrets that writ.yaml names into request headers, for one process. Each value is registered for
 * masking before it is sent.
 */
export class Broker {
  readonly #mintedCache = new Map<string, { value: Promise<string>; usableUntil: number }>();
  #stored?: VisibleSecret[];

  constructor(private readonly deps: BrokerDependencies) {}

  async headersFor({ headers = {}, basic }: Partial<Credentials> = {}): Promise<Record<string, string>> {
    const filled: Record<string, string> = {};
    for (const [name, template] of Object.entries(headers)) {
      const value = await this.fill(template);
      if (!HEADER_VALUE.test(value)) {
        throw new Error(
          `The ${name} header cannot hold its value, which has a line break or the like. Set the secret again`,
        );
      }
      filled[name.toLowerCase()] = value;
    }
    if (basic)
      filled.authorization = basicAuthorization(await this.fill(basic.user), await this.fill(basic.password));
    // Also mask the Authorization header's value, such as the base64 of `user:password`, even if the
    // credentials are written in writ.yaml and are not a stored secret.
    if (filled.authorization) this.deps.known.add(filled.authorization.replace(/^\S+ /, ''));
    return filled;
  }

  async awsKey(aws: AwsSettings): Promise<Omit<AwsSettings, 'region' | 'service'>> {
    const { known } = this.deps;
    const accessKeyId = await this.fill(aws.accessKeyId);
    const secretAccessKey = await this.fill(aws.secretAccessKey);
    const sessionToken = aws.sessionToken && (await this.fill(aws.sessionToken));
    if (!/^[!-~]+$/.test(accessKeyId + (sessionToken ?? '')))
      throw new Error('The AWS key id or session token has a line break or the like. Set the secret again');
    known.add(secretAccessKey);
    if (sessionToken) {
      known.add(sessionToken);
      // When S3 refuses a signature, it shows what was signed, and also as bytes such as "46 77 6f".
      known.add(
        Buffer.from(sessionToken)
          .toString('hex')
          .replace(/..(?=.)/g, '$& '),
      );
    }
    return { accessKeyId, secretAccessKey, sessionToken };
  }

  /** Replaces each secret reference in the template with the secret's value. */
  async fill(template: string): Promise<string> {
    return fillSecrets(template, (name) => {
      const minting = ownValue(this.deps.mintingSettings, name);
      return minting ? this.#mintedValue(name, minting) : this.#storedValue(name);
    });
  }

  async #storedValue(name: string): Promise<string> {
    const { secrets, operation, known } = this.deps;
    this.#stored ??= await secrets.visibleTo(operation.identity);
    const value = requireSecretValue(this.#stored, name);
    known.add(value);
    return value;
  }

  #mintedValue(name: string, minting: Minting): Promise<string> {
    const kept = this.#mintedCache.get(name);
    if (kept && Date.now() < kept.usableUntil) return kept.value;
    const entry = {
      usableUntil: Number.POSITIVE_INFINITY,
      value: this.#mint(name, minting).then(
        ({ value, lifetimeMs = Number.POSITIVE_INFINITY }): string => {
          entry.usableUntil = Date.now() + USABLE_SHARE * lifetimeMs;
          return value;
        },
        (error) => {
          entry.usableUntil = Date.now() + FAILURE_KEPT_MS;
          throw new Error(`The secret ${name} could not be minted: ${messageOf(error)}`);
        },
      ),
    };
    this.#mintedCache.set(name, entry);
    return entry.value;
  }

  async #mint(name: string, minting: Minting): Promise<Minted> {
    const { operation, secrets, known, upstream, closed } = this.deps;
    let minted: Minted;
    if ('oauth2' in minting) {
      const stored = (template: string): Promise<string> =>
        fillSecrets(template, (one) => this.#storedValue(one));
      const { clientId, clientSecret } = minting.oauth2;
      const credentials = { clientId: await stored(clientId), clientSecret: await stored(clientSecret) };
      minted = await mintByOAuth(upstream, { ...minting.oauth2, ...credentials });
    } else {
      const variables = {
        WRIT_SECRET: name,
        WRIT_TENANT: operation.tenant,
        WRIT_SUBJECT: operation.identity.subject,
        WRIT_USER: operation.identity.onBehalfOf ?? '',
        WRIT_OPERATION_ID: operation.operationId,
        WRIT_SCOPES: operation.ticket.scopes.join(' '),
      };
      minted = { ...minting, value: await mintByCommand(minting.command, variables, closed) };
    }
    if (Buffer.byteLength(minted.value) < limits.shortestSecretBytes) {
      throw new Error(`the value is shorter than ${limits.shortestSecretBytes} bytes`);
    }
    closed.throwIfAborted();
    // Store the value before its first use, so that a restarted worker can still mask it in the operation's
    // output.
    await secrets.rememberMinted(operation.key, minted.value);
    known.add(minted.value);
    return minted;
  }
}
