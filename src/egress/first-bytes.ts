import type { Duplex } from 'node:stream';
import { getExtensionData, readTlsClientHello, type TlsClientHelloMessage } from 'read-tls-client-hello';
import { limits } from '../shared/limits.js';

const NAMED_WITHIN_MS = 2000;

/** Reads the start of a TLS handshake, and puts the bytes back on the socket. Returns undefined for other bytes. */
export async function readHello(socket: Duplex): Promise<TlsClientHelloMessage | undefined> {
  if (socket.readableEnded) return undefined;
  // Close our side if the client hangs up without sending a byte, so that the socket does not stay half open.
  socket.once('end', () => {
    if (!socket.readableDidRead) socket.end();
  });
  return readTlsClientHello(socket).catch(() => undefined);
}

export const serverNameIn = (hello: TlsClientHelloMessage): string | undefined =>
  getExtensionData(hello, 'server_name')?.serverName;

/** The host that a TLS handshake or an HTTP request names. The socket is closed if it takes long to say. */
export async function nameAskedFor(socket: Duplex): Promise<string | undefined> {
  const timer = setTimeout(() => socket.destroy(), NAMED_WITHIN_MS);
  socket.once('close', () => clearTimeout(timer));
  const hello = await readHello(socket);
  if (hello) return serverNameIn(hello);
  return socket.destroyed ? undefined : /^host: *([\w.-]+)/im.exec(await peekHead(socket))?.[1];
}

/** Reads a request's headers, and puts the bytes back on the socket. */
function peekHead(socket: Duplex): Promise<string> {
  return new Promise((resolve, reject) => {
    let bytes = Buffer.alloc(0);
    const read = (): void => {
      for (let chunk = socket.read(); chunk; chunk = socket.read()) bytes = Buffer.concat([bytes, chunk]);
      const end = bytes.indexOf('\r\n\r\n');
      if (end < 0 && bytes.length <= limits.headerBytes) return;
      socket.off('readable', read).unshift(bytes);
      resolve(bytes.toString('latin1', 0, Math.max(end, 0)));
    };
    socket.on('readable', read).once('close', reject);
  });
}
