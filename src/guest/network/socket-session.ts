import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { Session, type SessionOptions } from '../protocol/session.js';
import type { AgentStream } from '../protocol/stream.js';

const READ_BYTES = 512 * 1024;

/** The worker's side of a session that needs no greeting, because its socket is new and nobody else can reach it. */
export function acceptSession(socket: Socket, onStream: SessionOptions['onStream']): Session {
  const session = new Session({ side: 'worker', transport: socket, onStream });
  socket.on('data', (chunk) => session.receive(chunk));
  return closeTogether(session, socket);
}

/** The agent's side of such a session. It reads into one large buffer, which halves the agent's cost in a download. */
export async function connectSession(
  path: string,
  onStream: (stream: AgentStream, session: Session) => void,
): Promise<void> {
  const buffer = Buffer.allocUnsafeSlow(READ_BYTES);
  const callback = (bytes: number): boolean => {
    session.receive(buffer.subarray(0, bytes));
    return true;
  };
  const socket = connect({ path, onread: { buffer, callback } });
  const session: Session = new Session({
    side: 'agent',
    transport: socket,
    areChunksReused: true,
    onStream: (stream) => onStream(stream, session),
  });
  closeTogether(session, socket);
  await once(socket, 'connect');
}

function closeTogether(session: Session, socket: Socket): Session {
  socket.on('error', () => {});
  socket.once('close', () =>
    session.close(new Error('The connection between the worker and the sandbox was cut')),
  );
  void session.closed.then(() => socket.destroy());
  return session;
}
