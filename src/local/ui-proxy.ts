import { Agent, createServer, type IncomingMessage, request, type Server } from 'node:http';
import type { Socket } from 'node:net';
import { pipeline } from 'node:stream';

/** Any port is accepted, so that the UI also works through an SSH tunnel. */
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1])(:\d+)?$/;

/** The UI sends a workflow's details in a URL to have them rendered, which can exceed Node's default of 16 KiB. */
const MAX_HEADER_BYTES = 128 * 1024;

/**
 * Whether a request comes from the UI itself, a link or a program, and not from another site's page. The Host
 * check catches DNS rebinding, where a page points its own name at 127.0.0.1.
 */
function isNotCrossSite({ method, headers }: IncomingMessage): boolean {
  const { host = '', origin, 'sec-fetch-site': site = 'none', 'sec-fetch-dest': destination } = headers;
  if (!LOOPBACK_HOST.test(host) || (origin && origin !== `http://${host}`)) return false;
  return ['none', 'same-origin'].includes(site) || (method === 'GET' && destination === 'document');
}

/** Serves the Temporal UI from the connections that `dial` opens. */
export function createUiProxy(dial: () => Promise<Socket>): Server {
  const agent = Object.assign(new Agent({ keepAlive: true }), {
    createConnection(_options: unknown, done: (error: Error | null, socket?: Socket) => void): void {
      dial().then((socket) => done(null, socket), done);
    },
  });
  return createServer({ maxHeaderSize: MAX_HEADER_BYTES }, (incoming, response) => {
    const refuse = (status: number, message: string): void =>
      void response.writeHead(status, { 'Content-Type': 'text/plain' }).end(`${message}\n`);
    if (!isNotCrossSite(incoming))
      return refuse(403, 'The Temporal UI answers no other site. Open the link that `writ status` prints.');
    const { method, url: path, headers } = incoming;
    const outgoing = request({ agent, method, path, headers }, (answer) =>
      pipeline(answer, response.writeHead(answer.statusCode ?? 502, answer.headers), () => {}),
    );
    outgoing.on('error', () =>
      response.headersSent
        ? response.destroy()
        : refuse(502, 'Temporal is not running. Try again in a moment.'),
    );
    response.on('close', () => response.writableFinished || outgoing.destroy());
    incoming.pipe(outgoing);
  });
}
