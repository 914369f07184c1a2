import { type IncomingMessage, STATUS_CODES } from 'node:http';
import { type Duplex, pipeline } from 'node:stream';
import type { Hono } from 'hono';
import type { Api } from './context.js';

/** Answers a CONNECT by the gateway's own routes, and joins the two ends if a route gives one. */
export async function serveConnect(
  gateway: Hono<Api>,
  { url = '', headers }: IncomingMessage,
  near: Duplex,
  head: Buffer,
): Promise<void> {
  near.on('error', () => {});
  let far: Duplex | undefined;
  const join = (opened: Duplex): void => {
    far = opened;
  };
  const asked = new Headers();
  for (const name of ['authorization', 'writ-tenant'])
    if (headers[name]) asked.set(name, String(headers[name]));
  // fetch has no CONNECT.
  const path = /^\/v1\/operations\/[^/?#]+\/tunnel$/.test(url) ? url : '/';
  const response = await gateway.request(path, { method: 'POST', headers: asked }, { join });
  const start = `HTTP/1.1 ${response.status} ${STATUS_CODES[response.status]}\r\n`;
  if (!far)
    return void near.end(`${start}Content-Type: application/problem+json\r\n\r\n${await response.text()}`);
  near.write(`${start}\r\n`);
  near.unshift(head);
  pipeline(near, far, () => {});
  pipeline(far, near, () => {});
}
