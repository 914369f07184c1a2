import { Hono } from 'hono';
import type { Api } from '../gateway/context.js';
import type { GatewayDependencies } from '../gateway/dependencies.js';
import { WritError } from '../shared/errors.js';
import type { ConsoleSessions } from '../stores/ledger/access/console-sessions.js';
import { assetRoutes } from './assets.js';
import { errorPage } from './pages/error.js';
import { pageRoutes } from './pages/index.js';
import { loginRoutes, logoutRoutes } from './pages/login.js';
import { limitFormSize, requireKnownHost, requireSameOrigin, securityHeaders } from './security.js';
import { requireSession, SessionCookie } from './session.js';
import type { Pages } from './viewer.js';

interface ConsoleOptions extends Pick<GatewayDependencies, 'installationId' | 'url' | 'reportError'> {
  api: Hono<Api>;
  sessions: ConsoleSessions;
}

/** Creates the web pages under /console. */
export function createConsole({
  api,
  sessions,
  installationId,
  url,
  reportError,
}: ConsoleOptions): Hono<Pages> {
  const publicUrl = new URL(url);
  const cookie = new SessionCookie(installationId, publicUrl);
  const app = new Hono<Pages>({ strict: false })
    .basePath('/console')
    .use(securityHeaders, requireKnownHost(publicUrl), requireSameOrigin(publicUrl), limitFormSize)
    .route('/', assetRoutes)
    .route('/', loginRoutes(sessions, cookie))
    .use(requireSession(api, sessions, cookie))
    .route('/', logoutRoutes(sessions, cookie));
  for (const routes of pageRoutes) app.route('/', routes);
  return app
    .notFound((context) =>
      errorPage(context, { code: 'not_found', message: 'The console has no such page. Check the address.' }),
    )
    .onError((error, context) => {
      if (error instanceof WritError) return errorPage(context, error.failure);
      reportError(error);
      return errorPage(context, {
        code: 'internal',
        message: "Writ failed unexpectedly. The gateway's log has the cause.",
      });
    });
}
