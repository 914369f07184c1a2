import { randomUUID } from 'node:crypto';
import http from 'node:http';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { onLoopback } from '../network/sites.js';

export const PASSWORD = 'open sesame, 7 times';

const LOGIN = `<form method=post action=/login><label>User <input name=user></label>
<label>Password <input name=password type=password></label><button>Log in</button></form>`;
const ORDER = `<form method=post action=/orders><label>Reference <input name=ref></label>
<select name=size aria-label=Size><option>small<option>large</select><button id=buy>Order</button></form>`;

/**
 * A shop for people, with a login by cookie. `pages` adds paths, as HTML or as a handler. `mishaps` says what
 * becomes of the order with a `ref`: 'dropAnswer', 'hang' or 'forget', which thanks the buyer and saves nothing.
 */
export async function startWebShop(tls) {
  const [orders, posts, sessions, pages, mishaps] = [[], [], new Map(), {}, {}];
  const ordersOf = (ref) => orders.filter((order) => order.ref === ref);

  async function handle(request, response) {
    const body = await text(request).catch(() => '');
    const { pathname: path } = new URL(request.url, 'http://any');
    const user = sessions.get(/session=([\w-]+)/.exec(request.headers.cookie)?.[1]);
    const show = (html, status = 200) =>
      response
        .writeHead(status, { 'Content-Type': 'text/html; charset=utf-8' })
        .end(`<!doctype html><title>Shop</title>${html}`);
    const form = Object.fromEntries(new URLSearchParams(body));
    if (request.method === 'POST') posts.push({ path, body });
    if (typeof pages[path] === 'function') return pages[path](response, body);
    if (pages[path]) return show(pages[path]);
    if (path.startsWith('/api/orders/')) {
      const [order] = ordersOf(path.split('/').at(-1));
      return response
        .writeHead(order ? 200 : 404, { 'Content-Type': 'application/json' })
        .end(JSON.stringify(order ?? {}));
    }
    if (path === '/login' && request.method === 'POST') {
      if (form.password !== PASSWORD) return show('Wrong password', 401);
      const session = randomUUID();
      sessions.set(session, form.user);
      return response.writeHead(303, { 'Set-Cookie': `session=${session}; HttpOnly`, Location: '/' }).end();
    }
    if (!user) return show(LOGIN);
    if (path !== '/orders') return show(`<h1>Hello, ${user}</h1>${ORDER}`);
    const mishap = mishaps[form.ref];
    if (mishap !== 'forget') orders.push({ ...form, user });
    if (mishap === 'dropAnswer') return response.destroy();
    if (mishap === 'hang') await sleep(60_000, undefined, { ref: false });
    show('<p id=done>Saved</p>');
  }

  const site = await onLoopback(tls ? https.createServer(tls, handle) : http.createServer(handle));
  return {
    ...site,
    orders,
    posts,
    sessions,
    pages,
    mishaps,
    ordersOf,
    postsTo: (path) => posts.filter((post) => post.path === path),
  };
}

export const browse = (steps, more) => ({ actionType: 'browser', actionPayload: { steps }, ...more });

export const logIn = (origin, user = 'buyer') => [
  { goto: origin },
  { fill: '[name=user]', value: user },
  { fill: '[name=password]', secret: 'shop-password' },
  { click: 'text=Log in' },
];

export const placeOrder = (origin, ref) => [
  { goto: origin },
  { fill: '[name=ref]', value: ref },
  { click: '#buy' },
];

export const isOnServer = (origin) => ({
  name: 'the server has the order',
  probe: { actionType: 'http', actionPayload: { url: `${origin}/api/orders/{{operationId}}` } },
  expect: { '$.status': 200 },
});
