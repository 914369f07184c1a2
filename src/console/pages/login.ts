import { Hono } from 'hono';
import { html } from 'hono/html';
import type { ConsoleSessions } from '../../stores/ledger/access/console-sessions.js';
import type { SessionCookie } from '../session.js';
import { fieldsOf, type PageContext, type Pages } from '../viewer.js';
import { page } from '../views/layout.js';
import { notice } from '../views/parts.js';

/** The page to open after logging in. Anything but a page of the console gives the inbox. */
function destinationOf(next = ''): string {
  return /^\/console(\/[\w%:@~-][\w.%:@~-]*)*(\?[\x21-\x7e]*)?$/.test(next) ? next : '/console';
}

function loginPage(context: PageContext, next?: string, refusal?: string): Response | Promise<Response> {
  return page(
    context,
    { title: 'Log in', status: refusal ? 401 : 200 },
    html`<div class="card narrow">
      <h1>Log in</h1>
      ${refusal && notice('bad', refusal)}
      <p>Open the link that <code>writ console</code> prints, or one that an admin made for you. You can also paste it here.</p>
      <form id="login" method="post" action="/console/login">
        <input type="hidden" name="next" value="${destinationOf(next)}">
        <label for="secret">Token or login link</label>
        <input id="secret" name="secret" type="password" autocomplete="off" required>
        <button class="primary">Log in</button>
      </form>
    </div>`,
  );
}

/**
 * A login link holds its secret after `#`, which a browser sends to no server. The page's script posts the secret.
 * So fetching the link, as a chat tool's preview does, neither uses it up nor logs in.
 */
export function loginRoutes(sessions: ConsoleSessions, cookie: SessionCookie): Hono<Pages> {
  return new Hono<Pages>()
    .get('/login', (context) => loginPage(context, context.req.query('next')))
    .post('/login', async (context) => {
      const { secret = '', next } = await fieldsOf(context);
      const [token = '', linkSecret] = secret.trim().split('#');
      const session = await (linkSecret ? sessions.logInByLink(linkSecret) : sessions.logInByToken(token));
      if (session) {
        cookie.write(context, session);
        return context.redirect(destinationOf(next), 303);
      }
      const refusal = linkSecret
        ? 'This link was already used, or has expired. Run writ console again, or ask an admin for a new link.'
        : 'This token is not valid. Check that you pasted all of it, or ask an admin for a new one.';
      return loginPage(context, next, refusal);
    });
}

export function logoutRoutes(sessions: ConsoleSessions, cookie: SessionCookie): Hono<Pages> {
  return new Hono<Pages>().post('/logout', async (context) => {
    await sessions.logOut(cookie.read(context) as string, context.var.viewer.caller);
    cookie.clear(context);
    return context.redirect('/console/login', 303);
  });
}
