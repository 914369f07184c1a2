import { WritError } from '../shared/errors.js';
import type { Identity } from '../shared/record.js';
import type { SecretAddress, Secrets, VisibleSecret } from './secrets.js';

/** A login is stored as a secret. No other secret can have such a name, so writ.yaml cannot refer to a login. */
const PREFIX = 'login:';
const VERSION = 1;

export interface LoginOwner {
  tenant: string;
  target: string;
  /** Absent for the login that the whole tenant uses. */
  user?: string;
}

/** The authorization server of a login, and how Writ is known to it. */
export interface LoginClient {
  tokenUrl: string;
  revocationUrl?: string;
  resource?: string;
  clientId: string;
  /** Set if registration gave one. A secret that writ.yaml names is read from there each time. */
  clientSecret?: string;
  authentication: 'basic' | 'body' | 'none';
}

export interface Tokens {
  accessToken: string;
  refreshToken?: string;
  /** In milliseconds since the epoch. Both are absent if the server gave no lifetime. */
  refreshAt?: number;
  expiresAt?: number;
}

/** An OAuth login to a target. */
export interface TargetLogin extends Tokens {
  /** Stays the same from the login to the logout. */
  id: string;
  /** Counts the refreshes. */
  generation: number;
  /** A hash of the target's settings at the login. The tokens are not used with other settings. */
  binding: string;
  client: LoginClient;
  /** The scopes that were asked for, separated by spaces. */
  scope?: string;
  /** Whether the server replaces the refresh token at each use. */
  rotates: boolean;
  /** The access token before the last refresh, which may still be valid and so is still masked. */
  previousToken?: string;
  /** Set while one process has sent the refresh token and waits for the answer. */
  refreshingUntil?: number;
  /** Why the refresh token is gone. */
  endedBecause?: string;
}

/** The OAuth logins to targets, encrypted and scoped as secrets are. */
export class TargetLogins {
  constructor(private readonly secrets: Secrets) {}

  set(owner: LoginOwner, login: TargetLogin): Promise<void> {
    return this.secrets.set(addressOf(owner), textOf(login));
  }

  /** Returns false if there was no such login. */
  remove(owner: LoginOwner): Promise<boolean> {
    return this.secrets.remove(addressOf(owner));
  }

  async get(owner: LoginOwner): Promise<TargetLogin | undefined> {
    return parseLogin((await this.secrets.get(addressOf(owner)))?.value);
  }

  /**
   * The user's own login, or else the tenant's. A user's login that cannot be decrypted still hides the tenant's,
   * so that the user never acts as someone else by accident.
   */
  async visibleTo(
    { tenant, onBehalfOf }: Identity,
    target: string,
  ): Promise<{ owner: LoginOwner; login?: TargetLogin }> {
    const own = { tenant, target, user: onBehalfOf };
    const stored = onBehalfOf ? await this.secrets.get(addressOf(own)) : undefined;
    if (stored) return { owner: own, login: parseLogin(stored.value) };
    return { owner: { tenant, target }, login: await this.get({ tenant, target }) };
  }

  /**
   * Replaces a login with what `change` returns, atomically among all workers. Returns false if there is no login,
   * or `change` returns nothing.
   */
  update(owner: LoginOwner, change: (login: TargetLogin) => TargetLogin | undefined): Promise<boolean> {
    return this.secrets.update(addressOf(owner), (value) => {
      const login = parseLogin(value);
      const changed = login && change(login);
      return changed && textOf(changed);
    });
  }
}

export function secretsOfLogin({ accessToken, previousToken, refreshToken, client }: TargetLogin): string[] {
  return [accessToken, previousToken, refreshToken, client.clientSecret].filter(
    (value) => value !== undefined,
  );
}

/** The tokens in a stored secret that is a login. Undefined for any other secret. */
export function tokensIn({ name, value }: VisibleSecret): string[] | undefined {
  if (!name.startsWith(PREFIX)) return undefined;
  const stored = value && JSON.parse(value);
  return stored?.version === VERSION ? secretsOfLogin(stored.login) : [];
}

const addressOf = ({ tenant, target, user }: LoginOwner): SecretAddress => ({
  tenant,
  user,
  name: PREFIX + target,
});

const textOf = (login: TargetLogin): string => JSON.stringify({ version: VERSION, login });

function parseLogin(text: string | undefined): TargetLogin | undefined {
  if (text === undefined) return undefined;
  const { version, login } = JSON.parse(text);
  if (version === VERSION) return login;
  throw new WritError('state_incompatible', "A newer Writ stored this target's login. Upgrade Writ.");
}
