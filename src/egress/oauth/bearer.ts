import type { IncomingMessage } from 'node:http';
import { type Failure, hasCode, WritError } from '../../shared/errors.js';
import type { Identity } from '../../shared/record.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import { type LoginOwner, secretsOfLogin, type TargetLogin } from '../../stores/target-logins.js';
import { isPast, type LoginTarget, loginCommand, loginRequired, requireUsable } from './login-target.js';
import type { Refresher } from './refresher.js';

/** A token that is refused this soon after a 401 renewed it is not renewed again: the 401 has another cause. */
const JUST_RENEWED_MS = 5000;
const UNAUTHORIZED = 401;
const FORBIDDEN = 403;

/** What became of a login after the target refused its token. */
export interface Unauthorized {
  /** Whether the next request gets a new token. */
  isRenewed: boolean;
  /** What to tell the sender of a request that is not sent again. */
  failure: Failure;
}

/** The login that one request was sent with, if the target has one. */
export interface UsedLogin {
  owner: LoginOwner;
  target: LoginTarget;
  login?: TargetLogin;
}

/** Supplies the access tokens of one network session, and registers each token for masking before it is sent. */
export class BearerTokens {
  readonly #renewed = new Map<string, { generation: number; until: number }>();

  constructor(
    private readonly refresher: Refresher,
    private readonly identity: Identity,
    private readonly known: KnownSecrets,
    private readonly closed: AbortSignal,
  ) {}

  /** Reads the ledger each time, so that a logout, or another worker's refresh, holds for the next request. */
  async present(name: string, target: LoginTarget, signal?: AbortSignal): Promise<UsedLogin> {
    const { owner, login: stored } = await this.refresher.logins.visibleTo(this.identity, name);
    // Many MCP servers need no login.
    if (!stored && !target.oauth) return { owner, target };
    let login = requireUsable(owner, target, stored);
    if (login.refreshToken && isPast(login.refreshAt)) {
      login = await this.#refreshed(owner, target, login, signal).catch((error) => {
        if (!hasCode(error, 'target_unreachable', 'login_required') || isPast(stored?.expiresAt)) throw error;
        return login;
      });
    }
    for (const secret of secretsOfLogin(login)) this.known.add(secret);
    return { owner, target, login };
  }

  /** Renews the token after a 401. Returns undefined if the answer has nothing to do with a login. Never throws. */
  async onAnswer(
    { owner, target, login }: UsedLogin,
    { statusCode, headers }: IncomingMessage,
    signal?: AbortSignal,
  ): Promise<Unauthorized | undefined> {
    const challenge = headers['www-authenticate'] ?? '';
    if (statusCode === FORBIDDEN && login) return askForScope(owner, login, this.known.maskText(challenge));
    if (statusCode !== UNAUTHORIZED) return undefined;
    if (!login) {
      const asksForLogin = /\bbearer\b/i.test(challenge) || Object.keys(target.headers).length === 0;
      return asksForLogin ? { isRenewed: false, failure: loginRequired(owner).failure } : undefined;
    }
    const refused = (isRenewed: boolean, advice: string): Unauthorized => ({
      isRenewed,
      failure: {
        code: 'http_error',
        message: `The target ${owner.target} refused its login's token. ${advice}`,
      },
    });
    const last = this.#renewed.get(login.id);
    if (last?.generation === login.generation && !isPast(last.until))
      return refused(
        false,
        `The token is new, so check the account's rights, or have a person run ${loginCommand(owner)}.`,
      );
    try {
      const renewed = await this.#refreshed(owner, target, login, signal);
      if (renewed.id === login.id && renewed.generation === login.generation)
        throw loginRequired(
          owner,
          renewed.endedBecause ?? 'the target refused its token, which cannot be refreshed',
        );
      this.#renewed.set(renewed.id, { generation: renewed.generation, until: Date.now() + JUST_RENEWED_MS });
      return refused(
        true,
        'Writ has renewed the token, and does not resend a write by itself. Send the request again.',
      );
    } catch (error) {
      // A 401 is a clear refusal. An error from here would turn a refused write into one that is in doubt.
      return hasCode(error, 'login_required')
        ? { isRenewed: false, failure: error.failure }
        : refused(false, error instanceof WritError ? error.message : 'Try again later.');
    }
  }

  /** Waits for a refresh. The signal ends only the wait: the refresh goes on, so that its result is saved. */
  async #refreshed(
    owner: LoginOwner,
    target: LoginTarget,
    stale: TargetLogin,
    signal?: AbortSignal,
  ): Promise<TargetLogin> {
    const until = signal ? AbortSignal.any([signal, this.closed]) : this.closed;
    until.throwIfAborted();
    await new Promise<void>((resolve, reject) => {
      const stop = (): void => reject(until.reason);
      until.addEventListener('abort', stop, { once: true });
      this.refresher
        .refresh(owner, target, stale)
        .then(resolve, reject)
        .finally(() => until.removeEventListener('abort', stop));
    });
    const login = requireUsable(owner, target, await this.refresher.logins.get(owner));
    for (const secret of secretsOfLogin(login)) this.known.add(secret);
    return login;
  }
}

/** If a challenge says that the token lacks a scope, names the login that would add that scope to the present ones. */
function askForScope(owner: LoginOwner, login: TargetLogin, challenge: string): Unauthorized | undefined {
  // The scope goes into a command that a person may paste, so only plain names are taken.
  const [, needed] = /\bscope="([\w.:/ -]{1,500})"/.exec(challenge) ?? [];
  if (!needed || !/\berror="?insufficient_scope\b/.test(challenge)) return undefined;
  const scopes = new Set(
    `${login.scope ?? ''} ${needed}`.split(' ').filter((name) => /^[\w.:/-]+$/.test(name)),
  );
  const command = loginCommand(owner, [...scopes].join(' '));
  const message = `The login to ${owner.target} lacks a scope. Have a person run ${command}.`;
  return { isRenewed: false, failure: { code: 'login_required', message } };
}
