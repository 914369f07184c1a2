import { WritError } from '../../shared/errors.js';
import { fingerprintOf } from '../../shared/fingerprint.js';
import { hasAuthorizationHeader, type Target, type TargetOf } from '../../shared/network/targets.js';
import type { LoginOwner, TargetLogin } from '../../stores/target-logins.js';

export type LoginTarget = TargetOf<'http' | 'mcp'>;

/** An MCP server says by itself how to log in, so an MCP target needs no `oauth` settings. */
export function takesLogin(target: Target | undefined): target is LoginTarget {
  if (target?.kind === 'http') return target.oauth !== undefined;
  return target?.kind === 'mcp' && !target.basic && !hasAuthorizationHeader(target);
}

export const addressOf = (target: LoginTarget): string =>
  target.kind === 'mcp' ? target.mcp : target.origin;

/** A hash of the settings that decide who receives a login's tokens and its client secret. */
export function bindingOf(target: LoginTarget): string {
  const { issuer, tokenUrl, clientId } = target.oauth ?? {};
  return fingerprintOf({ address: addressOf(target), issuer, tokenUrl, clientId });
}

export function loginCommand({ target, user }: LoginOwner, scope?: string): string {
  return `\`writ target login ${target}${user ? ` --user ${user}` : ''}${scope ? ` --scope '${scope}'` : ''}\``;
}

export function loginRequired(owner: LoginOwner, cause?: string): WritError {
  const problem = cause
    ? `The login to ${owner.target} has ended: ${cause}.`
    : `The target ${owner.target} needs a login.`;
  return new WritError('login_required', `${problem} Have a person run ${loginCommand(owner)}.`);
}

export const isPast = (time: number | undefined): boolean => time !== undefined && Date.now() >= time;

/** Returns the login if its token can be used or refreshed, and throws `login_required` otherwise. */
export function requireUsable(owner: LoginOwner, target: LoginTarget, login?: TargetLogin): TargetLogin {
  if (!login) throw loginRequired(owner);
  if (login.binding !== bindingOf(target)) throw loginRequired(owner, "the target's settings have changed");
  if (!login.refreshToken && isPast(login.expiresAt))
    throw loginRequired(owner, login.endedBecause ?? 'its token has expired, and cannot be refreshed');
  return login;
}
