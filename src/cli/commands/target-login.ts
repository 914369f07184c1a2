import { once } from 'node:events';
import { createServer, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { createInterface } from 'node:readline';
import { messageOf, WritError } from '../../shared/errors.js';
import { LOGIN_WITHIN_MS } from '../../shared/network/authorization.js';
import { hostOf, portOf } from '../../shared/network/rule.js';
import { type CommonOptions, connect } from '../connect.js';
import { openBrowser } from '../open-browser.js';
import { printLines } from '../print.js';

interface LoginOptions extends CommonOptions {
  user?: string;
  scope?: string;
  open?: boolean;
}

interface Redirect {
  query: string;
  /** The browser's page, which waits to be told how the login ended. Absent if the address was pasted. */
  page?: ServerResponse;
}

export async function login(target: string, options: LoginOptions): Promise<void> {
  const { user, scope } = options;
  const { admin } = await connect(options, { startIfDown: true });
  let server = await listen('127.0.0.1', 0);
  try {
    const asked = `http://127.0.0.1:${(server.address() as AddressInfo).port}/callback`;
    const { url, redirectUri, pending } = await admin.beginLogin(target, { redirectUri: asked, scope }, user);
    if (redirectUri !== asked) {
      server.close();
      const fixed = new URL(redirectUri);
      server = await listen(hostOf(fixed).replace('localhost', '127.0.0.1'), portOf(fixed));
    }
    const redirected = waitForRedirect(server, new URL(url).searchParams.get('state'));
    await printLines([`Open this link to log in to ${target}:`], 'stderr');
    await printLines([url]);
    await printLines(
      ['If your browser is on another machine, paste the address that it ends on here.'],
      'stderr',
    );
    if (options.open) openBrowser(url);

    const { query, page } = await redirected;
    const done = await admin.finishLogin(target, { pending, response: query }, user).catch(async (error) => {
      await show(page, 400, 'The login failed. The terminal says why.');
      throw error;
    });
    await show(page, 200, `Writ is logged in to ${target}. You can close this page.`);
    const ends =
      !done.refreshes && done.expiresAt
        ? ` The server gave no refresh token, so the login ends at ${done.expiresAt}.`
        : '';
    await printLines([`Logged in to ${target}${user ? ` for ${user}` : ''}.${ends}`], 'stderr');
  } finally {
    server.close().closeAllConnections();
  }
}

export async function logout(target: string, options: LoginOptions): Promise<void> {
  const { revoked } = await (await connect(options)).admin.removeLogin(target, options.user);
  const tokens = revoked
    ? 'The server revoked its tokens.'
    : 'The server did not revoke its tokens: end them in your account there.';
  await printLines([`Removed the login to ${target}. ${tokens}`], 'stderr');
}

async function listen(host: string, port: number): Promise<Server> {
  const server = createServer().listen(port, host);
  await once(server, 'listening').catch((error) => {
    throw new WritError(
      'login_failed',
      `The login cannot listen on ${host}:${port} (${messageOf(error)}). Free that port, or change oauth.redirectUri.`,
    );
  });
  return server;
}

/** Waits for the browser, or for its address on stdin. Any web page can call a loopback port, so only `state` counts. */
function waitForRedirect(server: Server, state: string | null): Promise<Redirect> {
  const lines = createInterface({ input: process.stdin });
  const queryIn = (address = ''): string | undefined => {
    const query = /\?([^#\s]*)/.exec(address)?.[1];
    return new URLSearchParams(query).get('state') === state ? query : undefined;
  };
  return new Promise<Redirect>((resolve, reject) => {
    const late = new WritError('login_failed', 'Nobody logged in within 10 minutes. Run the command again.');
    setTimeout(() => reject(late), LOGIN_WITHIN_MS).unref();
    server.on('request', (request, page) => {
      const query = queryIn(request.url);
      if (query) resolve({ query, page });
      else void show(page, 404, 'This is not the login that Writ is waiting for.');
    });
    lines.on('line', (line) => {
      const query = queryIn(line);
      if (query) resolve({ query });
      else if (line.trim()) void printLines(['That is not the address that this login ends on.'], 'stderr');
    });
  }).finally(() => {
    lines.close();
    process.stdin.destroy();
  });
}

async function show(page: ServerResponse | undefined, status: number, text: string): Promise<void> {
  if (!page || page.destroyed) return;
  const headers = {
    'Content-Type': 'text/plain; charset=utf-8',
    'Cache-Control': 'no-store',
    Connection: 'close',
  };
  await once(page.writeHead(status, headers).end(`${text}\n`), 'close');
}
