import { type IncomingMessage, STATUS_CODES } from 'node:http';
import { type Duplex, pipeline } from 'node:stream';
import type { Hono } from 'hono';
import type { Api } from './context.js';

/**
 * Serves an HTTP CONNECT through the gateway's routes, and pipes the socket to the tunnel if the route opens
 * one.
 */
export async function serveConnect(
  gateway: Hono<Api>,
  { url = '', headers }: IncomingMessage,
  socket: Duplex,
  head: Buffer,
): Promise<void> {
  socket.on('error', () => {});
  let tunnel: Duplex | undefined;
  const pipeTo = (opened: Duplex): void => {
    tunnel = opened;
  };
  const forwarded = new Headers();
  for (const name of ['authorization', 'writ-tenant', 'writ-ticket'])
    if (headers[name]) forwarded.set(name, String(headers[name]));
  // The Fetch API forbids the CONNECT method, so the route is called with POST.
  const path = /^\/v1\/operations\/[^/?#]+\/tunnel$/.test(url) ? url : '/';
  const response = await gateway.request(path, { method: 'POST', headers: forwarded }, { pipeTo });
  const start = `HTTP/1.1 ${response.status} ${STATUS_CODES[response.status]}\r\n`;
  if (!tunnel)
    return void socket.end(`${start}Content-Type: application/problem+json\r\n\r\n${await response.text()}`);
  socket.write(`${start}\r\n`);
  socket.unshift(head);
  pipeline(socket, tunnel, () => {});
  pipeline(tunnel, socket, () => {});
}
