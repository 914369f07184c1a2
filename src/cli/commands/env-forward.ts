import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { messageOf, WritError } from '../../shared/errors.js';
import { type CommonOptions, connect } from '../connect.js';
import { maskConsoleCookie } from '../mask-console-cookie.js';
import { printLines } from '../print.js';
import { checkDraft } from '../request-file.js';
import { tunnelsOf } from '../tunnel.js';
import { usageError } from '../usage-error.js';

const LOOPBACK = '127.0.0.1';

/** Prints the local address, and serves until it is interrupted. */
export async function forward(id: string, ports: string, options: CommonOptions): Promise<void> {
  const [, local, remote] = /^(?:(\d{1,5}):)?(\d{1,5})$/.exec(ports) ?? [];
  if (!remote || Number(local) > 65_535) throw usageError(`"${ports}" is not PORT or LOCAL:PORT`);
  const request = {
    actionType: 'environment',
    actionPayload: { op: 'forward', port: Number(remote) },
    environment: { id },
  };
  const { draft } = checkDraft(request, options);
  const open = await tunnelsOf(await connect(options), draft);

  const server = createServer({ allowHalfOpen: true, noDelay: true }, async (socket) => {
    socket.on('error', () => {});
    try {
      const tunnel = await open();
      pipeline(socket, maskConsoleCookie(), tunnel, () => {});
      pipeline(tunnel, socket, () => {});
    } catch (error) {
      socket.destroy();
      await printLines([`writ: ${messageOf(error)}`], 'stderr');
    }
  });
  const listen = (port: number): Promise<unknown> => once(server.listen(port, LOOPBACK), 'listening');
  await listen(Number(local ?? remote)).catch((cause) => {
    if (local === undefined) return listen(0);
    throw new WritError(
      'invalid_request',
      `Local port ${local} cannot be used (${messageOf(cause)}). Name another, or 0 for a free one.`,
    );
  });
  await printLines([`http://${LOOPBACK}:${(server.address() as AddressInfo).port}`]);
  await once(server, 'close');
}
