import { STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';

/** An error response that comes from the proxy itself. */
export interface Refusal {
  status: number;
  text: string;
}

export const MALFORMED: Refusal = {
  status: 400,
  text: "This is Writ's proxy. Ask it for a whole http or https URL.\n",
};

/** Writes a refusal to a raw socket that the HTTP server has detached, as after CONNECT or an upgrade. */
export function refuse(socket: Duplex, { status, text }: Refusal): void {
  const head = [
    `HTTP/1.1 ${status} ${STATUS_CODES[status]}`,
    'Connection: close',
    'Content-Type: text/plain',
  ];
  socket.resume().end([...head, `Content-Length: ${Buffer.byteLength(text)}`, '', text].join('\r\n'));
}
