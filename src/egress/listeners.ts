import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import type { Accept, Listener, ProgressOptions, Sandbox } from '../sandboxes/provider.js';
import { KeyedMutex } from '../shared/keyed-mutex.js';
import { limits } from '../shared/limits.js';
import { PROXY_PORT } from './client-setup.js';
import { refuse } from './refusal.js';

const LOGIN_WITHIN_MS = 10_000;
const NO_LOGIN = {
  status: 407,
  text: "This is Writ's proxy. Log in as HTTP_PROXY says. A process has only the network of the action that started it.\n",
  headers: ['Proxy-Authenticate: Basic realm="writ"'],
};

interface Door {
  listener?: Listener;
  byLogin: Map<string, Accept>;
  /** Connections that have not said whose they are. */
  strangers: number;
}

/**
 * The proxy's port in each lasting environment. Its processes share one loopback, so a connection
 * is told to be an action's by the login in its first request.
 */
export class Listeners {
  readonly #doors = new Map<string, Door>();
  readonly #turns = new KeyedMutex();

  open(
    { provider, id }: Sandbox,
    login: string,
    accept: Accept,
    progressOptions: ProgressOptions,
  ): Promise<Listener> {
    return this.#turns.take(id, async () => {
      const door: Door = this.#doors.get(id) ?? { byLogin: new Map(), strangers: 0 };
      door.listener ??= await provider.listen(
        id,
        PROXY_PORT,
        (socket) => void admit(door, socket),
        progressOptions,
      );
      this.#doors.set(id, door);
      door.byLogin.set(login, accept);
      const close = async (): Promise<void> => {
        if (door.byLogin.get(login) !== accept) return;
        door.byLogin.delete(login);
        if (door.byLogin.size > 0) return;
        this.#doors.delete(id);
        await door.listener?.close();
      };
      return { close: () => this.#turns.take(id, close) };
    });
  }
}

async function admit(door: Door, socket: Duplex): Promise<void> {
  socket.on('error', () => {});
  if (door.strangers >= limits.egressConnections) return void socket.destroy();
  door.strangers++;
  const timer = setTimeout(() => socket.destroy(), LOGIN_WITHIN_MS);
  const head = await peekHead(socket).catch(() => '');
  const [, encoded = ''] = /^proxy-authorization: *basic +(\S+)/im.exec(head) ?? [];
  const accept = door.byLogin.get(
    Buffer.from(encoded, 'base64')
      .toString()
      .replace(/^[^:]*:/, ''),
  );
  if (accept) accept(socket);
  else if (!socket.destroyed) {
    refuse(socket, NO_LOGIN);
    await once(socket, 'close').catch(() => {});
  }
  clearTimeout(timer);
  door.strangers--;
}

/** Reads the head of a request, and puts it back. */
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
