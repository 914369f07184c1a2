import { isIP } from 'node:net';
import type { MiddlewareHandler } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { WritError } from '../shared/errors.js';
import { formatBytes } from '../shared/text.js';

const FORM_BYTES = 256 * 1024;

const HEADERS = {
  'Content-Security-Policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
  'Cache-Control': 'no-store',
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Cross-Origin-Resource-Policy': 'same-origin',
  // With `no-referrer`, a browser would send `Origin: null` with the console's own forms.
  'Referrer-Policy': 'same-origin',
  'X-Content-Type-Options': 'nosniff',
  'X-Frame-Options': 'DENY',
};

/** Adds the security headers. A route may set its own value first, such as a stricter policy for a download. */
export const securityHeaders: MiddlewareHandler = async (context, next) => {
  await next();
  for (const [name, value] of Object.entries(HEADERS))
    if (!context.res.headers.has(name)) context.header(name, value);
};

/**
 * Refuses a `Host` that someone else's DNS could point at this gateway (DNS rebinding). An IP address and
 * `localhost` involve no DNS.
 */
export function requireKnownHost(publicUrl: URL): MiddlewareHandler {
  return (context, next) => {
    const { hostname } = new URL(context.req.url);
    if (isIP(hostname.replace(/^\[|\]$/g, '')) || ['localhost', publicUrl.hostname].includes(hostname))
      return next();
    throw new WritError(
      'forbidden',
      'The console is not served under this host name. Set gateway.url in writ.yaml to the address that people use.',
    );
  };
}

/**
 * Refuses a form that a page of another origin sent. A SameSite cookie is not enough: another port of the same
 * host, such as a sandbox's forwarded port, is the same site.
 */
export function requireSameOrigin(publicUrl: URL): MiddlewareHandler {
  return ({ req }, next) => {
    if (['GET', 'HEAD'].includes(req.method)) return next();
    const site = req.header('Sec-Fetch-Site');
    const origin = req.header('Origin');
    // Browsers send Sec-Fetch-Site only to HTTPS and loopback addresses.
    const isOwn = site
      ? site === 'same-origin'
      : [undefined, new URL(req.url).origin, publicUrl.origin].includes(origin);
    if (isOwn) return next();
    throw new WritError(
      'forbidden',
      'This form came from another site, so nothing was done. Open the console and try there.',
    );
  };
}

export const limitFormSize: MiddlewareHandler = bodyLimit({
  maxSize: FORM_BYTES,
  onError() {
    throw new WritError(
      'request_too_large',
      `The form is larger than ${formatBytes(FORM_BYTES)}, so nothing was done. Go back and send less.`,
    );
  },
});
