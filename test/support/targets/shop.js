import http from 'node:http';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { onLoopback } from '../network/sites.js';

export const SETTLE_MS = 1000;

const reply = (response, status, body = {}, headers = {}) =>
  response.writeHead(status, { 'Content-Type': 'application/json', ...headers }).end(JSON.stringify(body));

/** What the shop can do with one send. `apply` has the effect, and gives the order. */
export const mishaps = {
  none: ({ apply, response }) => reply(response, 201, apply()),
  dropRequest: ({ response }) => response.destroy(),
  dropAnswer: ({ apply, response }) => apply() && response.destroy(),
  hang: ({ apply }) => apply(),
  hangUnapplied: () => {},
  failAfter: ({ apply, response }) => apply() && reply(response, 500),
  halfAnswer({ apply, response }) {
    const body = JSON.stringify(apply());
    response.writeHead(201, { 'Content-Type': 'application/json', 'Content-Length': body.length });
    response.write(body.slice(0, 5), () => response.destroy());
  },
  answers:
    (status, headers) =>
    ({ response }) =>
      reply(response, status, { refused: status }, headers),
  answersAfter:
    (status, body, headers) =>
    ({ apply, response }) =>
      apply() && reply(response, status, body, headers),
  answersWith:
    (status, body) =>
    ({ response }) =>
      reply(response, status, body),
  delayed:
    (delayMs) =>
    async ({ apply, response }) => {
      const order = apply();
      await sleep(delayMs);
      reply(response, 201, order);
    },
  landsLate:
    (delayMs) =>
    async ({ apply, response }) => {
      response.destroy();
      await sleep(delayMs);
      apply();
    },
};

/**
 * An HTTP target that counts effects. POST /orders makes an order for the body's `ref`, and honours an
 * Idempotency-Key as payment providers do. GET /orders?ref= lists them. `routes` adds paths.
 */
export async function startShop() {
  const [books, keys, routes] = [new Map(), new Map(), {}];
  let lastId = 0;
  const of = (ref) => {
    if (!books.has(ref)) books.set(ref, { orders: [], sends: [], lookups: [], deletes: [], plan: [] });
    return books.get(ref);
  };

  async function place(request, response, { ref, ...rest }) {
    const book = of(ref);
    const key = request.headers['idempotency-key'];
    book.sends.push({ at: Date.now(), key, headers: request.headers });
    const mishap = book.plan.shift() ?? mishaps.none;
    const earlier = keys.get(key);
    if (earlier && !earlier.order) return reply(response, 409, { inProgress: true });
    const entry = earlier ?? {};
    if (key) keys.set(key, entry);
    const apply = () => {
      if (!entry.order)
        book.orders.push(
          Object.assign(entry, { order: { id: ++lastId, ref, state: 'paid', ...rest } }).order,
        );
      return entry.order;
    };
    await mishap({ apply, request, response });
    if (!entry.order) keys.delete(key);
  }

  function read({ method }, response, [, , id, ref]) {
    const book = ref
      ? of(decodeURIComponent(ref))
      : [...books.values()].find(({ orders }) => orders.some((one) => String(one.id) === id));
    const order = book?.orders.find((one) => ref || String(one.id) === id);
    if (method === 'DELETE' && order) book.deletes.push(Object.assign(order, { state: 'void' }));
    if (ref) book.lookups.push({ at: Date.now(), found: Boolean(order) });
    if (ref && book.onLookup) return book.onLookup({ response });
    reply(response, order ? 200 : 404, order);
  }

  function list({ url }, response) {
    const { orders, hasMore = false } = of(new URLSearchParams(url.split('?')[1]).get('ref'));
    reply(response, 200, { data: orders, has_more: hasMore });
  }

  // A sender that is held at a fault point keeps its connection open, and must not get Node's 408 for that.
  const patient = { headersTimeout: 0, requestTimeout: 0 };
  const server = http.createServer(patient, async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    const [path] = request.url.split('?');
    if (!body) return;
    if (routes[path]) return routes[path](request, response, body);
    if (request.method === 'GET' && path === '/orders') return list(request, response);
    if (request.method === 'POST') return place(request, response, JSON.parse(body));
    read(request, response, path.split('/'));
  });
  const site = await onLoopback(server);
  const target = (name, more) => ({ origin: `http://${name}.test`, connectTo: site.address, ...more });
  return {
    ...site,
    of,
    routes,
    target,
    /** One shop under three names, each with another way of recovery. */
    targets: {
      keyed: target('keyed', { idempotency: { header: 'Idempotency-Key', windowMs: 86_400_000 } }),
      settled: target('settled', { settleMs: SETTLE_MS }),
      bare: target('bare'),
    },
  };
}

export const httpAction = (url, more = {}) => ({ actionType: 'http', actionPayload: { url, ...more } });

export const lookupAt = (name) => ({
  probe: httpAction(`http://${name}.test/orders/by-ref/{{operationId}}`),
  expect: { '$.status': 200 },
  absent: { '$.status': 404 },
});

export const isPaidAt = (name) => ({
  name: 'the order is paid',
  probe: httpAction(`http://${name}.test/orders/{{$.body.id}}`),
  expect: { '$.body.state': 'paid', '$.body.ref': '{{operationId}}' },
});

/** An order whose `ref` is its operationId. */
export const order = (name, operationId, more = {}) => ({
  operationId,
  ...httpAction(`http://${name}.test/orders`, { method: 'POST', json: { ref: operationId } }),
  ...more,
});
