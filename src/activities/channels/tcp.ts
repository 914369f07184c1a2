import type { TcpPayload } from '../../shared/actions/tcp.js';
import { hasErrno } from '../../shared/errors.js';
import type { Channel, SandboxContext } from './channel.js';

export const tcpChannel: Channel<TcpPayload, SandboxContext> = {
  async perform({ port }, { sandbox: { provider, id } }) {
    const open = await provider.dial(id, port).then(
      (socket) => Boolean(socket.destroy()),
      (error) => (hasErrno(error, 'ECONNREFUSED') ? false : Promise.reject(error)),
    );
    return {
      effect: 'none',
      summary: `Port ${port} is ${open ? 'open' : 'closed'}`,
      ranToEnd: true,
      result: { open },
    };
  },
};
