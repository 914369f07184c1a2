import { messageOf, WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { retryThroughOutage } from '../../stores/ledger/database/outage.js';
import { type LoginOwner, type TargetLogin, TargetLogins } from '../../stores/target-logins.js';
import { FAILURE_KEPT_MS } from '../minting.js';
import { isPast, type LoginTarget, loginRequired } from './login-target.js';
import { ANSWER_WITHIN_MS, type LoginDependencies, LoginServers } from './servers.js';
import { requestTokens, TokenRefusal } from './token-endpoint.js';

/** After this long, the worker that sent a refresh token is taken to have died. */
const CLAIM_MS = ANSWER_WITHIN_MS + 10_000;
/** `bad_refresh_token` is GitHub's name for `invalid_grant`. */
const DEAD_GRANT = ['invalid_grant', 'bad_refresh_token'];

class ClaimedByAnother extends Error {}

const isSame = (one: TargetLogin, other: TargetLogin): boolean =>
  one.id === other.id && one.generation === other.generation;

/**
 * Refreshes logins. A server that rotates refresh tokens ends a login whose token it sees twice, so a worker claims
 * the token in the ledger just before it sends it, and every other worker waits for the result.
 */
export class Refresher {
  readonly logins: TargetLogins;
  readonly #running = new Map<string, Promise<void>>();

  constructor(private readonly deps: LoginDependencies) {
    this.logins = new TargetLogins(deps.secrets);
  }

  /** Resolves once the stored login has newer tokens than `stale`, or can get none. */
  refresh(owner: LoginOwner, target: LoginTarget, stale: TargetLogin): Promise<void> {
    const key = `${stale.id} ${stale.generation}`;
    const known = this.#running.get(key);
    if (known) return known;
    const running = poll(() => this.#tryRefresh(owner, target, stale)).then(() => {});
    this.#running.set(key, running);
    const forget = (): boolean => this.#running.delete(key);
    running.then(forget, () => setTimeout(forget, FAILURE_KEPT_MS).unref());
    return running;
  }

  /** Returns false to be called again. */
  async #tryRefresh(owner: LoginOwner, target: LoginTarget, stale: TargetLogin): Promise<boolean> {
    const login = await this.logins.get(owner);
    if (!login?.refreshToken || !isSame(login, stale)) return true;
    const { refreshToken, refreshingUntil } = login;
    if (refreshingUntil === undefined) return this.#send(owner, target, login, refreshToken);
    if (isPast(refreshingUntil))
      await this.#change(owner, login, (now) =>
        now.refreshingUntil === refreshingUntil ? afterLostAnswer(now) : undefined,
      );
    return false;
  }

  async #send(
    owner: LoginOwner,
    target: LoginTarget,
    login: TargetLogin,
    refreshToken: string,
  ): Promise<boolean> {
    let isSent = false;
    const claim = async (): Promise<void> => {
      const refreshingUntil = Date.now() + CLAIM_MS;
      isSent = await this.#change(owner, login, (now) =>
        now.refreshToken && !now.refreshingUntil ? { ...now, refreshingUntil } : undefined,
      );
      if (!isSent) throw new ClaimedByAnother();
    };
    const save = (change: (now: TargetLogin) => TargetLogin): Promise<boolean> =>
      retryThroughOutage('Saving a refreshed login', () =>
        this.#change(owner, login, (now) => change({ ...now, refreshingUntil: undefined })),
      );
    const grant = { grant_type: 'refresh_token', refresh_token: refreshToken };
    try {
      const tokens = await LoginServers.use(this.deps, owner, target, (servers) =>
        requestTokens(servers, login.client, grant, claim),
      );
      const next = tokens.refreshToken ?? refreshToken;
      await save(() => ({
        ...login,
        ...tokens,
        generation: login.generation + 1,
        refreshToken: next,
        rotates: next !== refreshToken,
        previousToken: login.accessToken,
      }));
      return true;
    } catch (error) {
      if (error instanceof ClaimedByAnother) return false;
      if (error instanceof WritError) throw error;
      const refusal = error instanceof TokenRefusal ? error : undefined;
      if (refusal?.code && DEAD_GRANT.includes(refusal.code)) {
        await save((now) => withoutRefreshToken(now, 'the authorization server refused its refresh token'));
        return true;
      }
      if (isSent) await save((now) => (refusal ? now : afterLostAnswer(now)));
      if (isSent && !refusal && login.rotates) return true;
      if (refusal && !refusal.isTemporary) throw loginRequired(owner, refusal.message);
      throw new WritError(
        'target_unreachable',
        `The login to ${owner.target} could not be refreshed: ${messageOf(error)}. Try again later.`,
      );
    }
  }

  /** Changes the stored login, unless it has been refreshed, replaced or removed since `read`. */
  #change(
    owner: LoginOwner,
    read: TargetLogin,
    change: (now: TargetLogin) => TargetLogin | undefined,
  ): Promise<boolean> {
    return this.logins.update(owner, (now) => (isSame(now, read) ? change(now) : undefined));
  }
}

const withoutRefreshToken = (login: TargetLogin, endedBecause: string): TargetLogin => ({
  ...login,
  refreshToken: undefined,
  refreshingUntil: undefined,
  endedBecause,
});

/** The server may have used the refresh token, so a token that rotates is never sent again. */
const afterLostAnswer = (login: TargetLogin): TargetLogin =>
  login.rotates
    ? withoutRefreshToken(login, 'the answer to its last refresh was lost')
    : { ...login, refreshingUntil: undefined };
