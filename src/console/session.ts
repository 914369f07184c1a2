import { createHmac } from 'node:crypto';
import type { Context, Hono, MiddlewareHandler } from 'hono';
import { deleteCookie, getCookie, setCookie } from 'hono/cookie';
import { timingSafeEqual } from 'hono/utils/buffer';
import type { Api } from '../gateway/context.js';
import { WritError } from '../shared/errors.js';
import { sha256 } from '../shared/fingerprint.js';
import type { ConsoleSessions, LoginSecret } from '../stores/ledger/access/console-sessions.js';
import { fieldsOf, type Pages, Viewer } from './viewer.js';

/** The cookie that holds a session's secret. */
export class SessionCookie {
  readonly #name: string;
  readonly #options;

  constructor(installationId: string, publicUrl: URL) {
    // Cookies ignore ports, so each installation on a host needs a name of its own.
    this.#name = `writ_console_${sha256(installationId).slice(0, 12)}`;
    this.#options = (context: Context) =>
      ({
        path: '/console',
        httpOnly: true,
        // Lax, so that a link in a chat message opens logged in.
        sameSite: 'Lax',
        secure: publicUrl.protocol === 'https:' && !isLoopbackRequest(context),
      }) as const;
  }

  read(context: Context): string | undefined {
    return getCookie(context, this.#name);
  }

  write(context: Context, { secret, expiresAt }: LoginSecret): void {
    setCookie(context, this.#name, secret, { ...this.#options(context), expires: new Date(expiresAt) });
  }

  clear(context: Context): void {
    deleteCookie(context, this.#name, this.#options(context));
  }
}

/** Whether the browser itself, and not a proxy in front of the gateway, used plain HTTP on this machine. */
function isLoopbackRequest({ req }: Context): boolean {
  return /^http:\/\/(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/.test(req.header('Origin') ?? '');
}

/** Sets `viewer`, or redirects to the login page. A posted form must also hold the session's CSRF token. */
export function requireSession(
  api: Hono<Api>,
  sessions: ConsoleSessions,
  cookie: SessionCookie,
): MiddlewareHandler<Pages> {
  return async (context, next) => {
    const secret = cookie.read(context);
    const caller = secret && (await sessions.find(secret));
    const isRead = ['GET', 'HEAD'].includes(context.req.method);
    if (!secret || !caller) {
      const wanted = isRead ? context.req.url : context.req.header('Referer');
      const page = wanted && URL.canParse(wanted) ? new URL(wanted) : undefined;
      const query = page ? `?${new URLSearchParams({ next: page.pathname + page.search })}` : '';
      return context.redirect(`/console/login${query}`, 303);
    }
    const csrfToken = createHmac('sha256', secret).update('csrf').digest('base64url');
    context.set('viewer', new Viewer(api, caller, csrfToken, context.req.raw));
    if (!isRead && !(await timingSafeEqual((await fieldsOf(context)).csrf ?? '', csrfToken)))
      throw new WritError(
        'forbidden',
        'This form is not from your current session, so nothing was done. Reload its page and try again.',
      );
    await next();
  };
}
