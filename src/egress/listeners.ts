import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import type { Accept, Listener } from '../sandboxes/connections.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { ProgressOptions } from '../sandboxes/sandbox-spec.js';
import { logFailure } from '../shared/background-failure.js';
import { KeyedMutex } from '../shared/keyed-mutex.js';
import { limits } from '../shared/limits.js';
import { PROXY_PORT } from './client-setup.js';
import { peekHead } from './first-bytes.js';
import { refuse } from './refusal.js';

const AUTHENTICATE_WITHIN_MS = 10_000;
const AUTHENTICATION_REQUIRED = {
  status: 407,
  text: "This is Writ's proxy. Use the user and password in the HTTP_PROXY variable. They give a process only the network access of the action that started it.\n",
  headers: ['Proxy-Authenticate: Basic realm="writ"'],
};

interface SharedPort {
  listener?: Listener;
  byPassword: Map<string, Accept>;
  /** How many open connections have not yet sent a valid proxy password. */
  unidentified: number;
  /** Set while the port is only kept open for the next action. */
  closing?: NodeJS.Timeout;
}

/**
 * Shares the proxy's port among the actions of a persistent environment, on a provider that cannot tell which
 * process opened a connection. The proxy password in a connection's first request identifies the action.
 */
export class Listeners {
  readonly #ports = new Map<string, SharedPort>();
  readonly #locks = new KeyedMutex();

  /**
   * Passes the sandbox's connections that present `password` to `accept`, until the returned listener is
   * closed. If no other action uses the port then, it stays open for `lingerMs`, and refuses every password.
   */
  open(
    { provider, id }: Sandbox,
    password: string,
    accept: Accept,
    progressOptions: ProgressOptions,
    lingerMs?: number,
  ): Promise<Listener> {
    return this.#locks.take(id, async () => {
      const port: SharedPort = this.#ports.get(id) ?? { byPassword: new Map(), unidentified: 0 };
      clearTimeout(port.closing);
      if (port.listener?.hasFailed?.()) port.listener = undefined;
      port.listener ??= await provider.listen(
        id,
        PROXY_PORT,
        (socket) => void routeByPassword(port, socket),
        progressOptions,
      );
      this.#ports.set(id, port);
      port.byPassword.set(password, accept);
      const closeIfUnused = async (): Promise<void> => {
        if (port.byPassword.size > 0 || this.#ports.get(id) !== port) return;
        this.#ports.delete(id);
        await port.listener?.close();
      };
      const closeLater = (): void =>
        void this.#locks.take(id, closeIfUnused).catch(logFailure("Closing a sandbox's proxy port"));
      const close = async (): Promise<void> => {
        if (port.byPassword.get(password) !== accept) return;
        port.byPassword.delete(password);
        clearTimeout(port.closing);
        if (lingerMs) port.closing = setTimeout(closeLater, lingerMs).unref();
        else await closeIfUnused();
      };
      return { close: () => this.#locks.take(id, close) };
    });
  }
}

async function routeByPassword(port: SharedPort, socket: Duplex): Promise<void> {
  socket.on('error', () => {});
  if (port.unidentified >= limits.egressConnections) return void socket.destroy();
  port.unidentified++;
  const timer = setTimeout(() => socket.destroy(), AUTHENTICATE_WITHIN_MS);
  const password = await peekHead(socket).then(passwordIn, () => undefined);
  const accept = password === undefined ? undefined : port.byPassword.get(password);
  if (accept) accept(socket);
  else if (!socket.destroyed) {
    refuse(socket, AUTHENTICATION_REQUIRED);
    await once(socket, 'close').catch(() => {});
  }
  clearTimeout(timer);
  port.unidentified--;
}

/** The password of a request's Basic proxy authorisation. */
function passwordIn(head: string): string | undefined {
  const encoded = /^proxy-authorization: *basic +(\S+)/im.exec(head)?.[1];
  return (
    encoded &&
    Buffer.from(encoded, 'base64')
      .toString()
      .replace(/^[^:]*:/, '')
  );
}
