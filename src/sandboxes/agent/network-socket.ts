import { once } from 'node:events';
import { type NetworkRequest, SOCKET_FOLDER } from '../../guest/network/messages.js';
import { acceptSession } from '../../guest/network/socket-session.js';
import type { Session, SessionOptions } from '../../guest/protocol/session.js';
import { whileListening } from '../unix-socket.js';

const SOCKET_NAME = 'network.sock';
const ACCEPT_WITHIN_MS = 10_000;

/**
 * Opens a second session for a sandbox's network, over a Unix socket in `folder`, which the sandbox has as
 * `SOCKET_FOLDER`. Through a container engine's attach, two more programs would copy every byte.
 *
 * The worker listens and the agent connects, so the sandbox never writes to the worker's disk, and cannot make the
 * worker connect to a socket of its choice.
 */
export function openSocketSession(
  main: Session,
  folder: string,
  onStream: SessionOptions['onStream'],
): Promise<Session> {
  return whileListening(folder, SOCKET_NAME, async (server) => {
    const [[socket]] = await Promise.all([
      once(server, 'connection', { signal: AbortSignal.timeout(ACCEPT_WITHIN_MS) }),
      main.call({ type: 'connect', path: `${SOCKET_FOLDER}/${SOCKET_NAME}` } satisfies NetworkRequest),
    ]);
    return acceptSession(socket, onStream);
  });
}
