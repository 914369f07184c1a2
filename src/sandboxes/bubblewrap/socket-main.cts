// Opens sockets in this process's network namespace, and sends them to the parent process.
// usage: node socket-main.cjs dial PORT
//        node socket-main.cjs bind tcp|udp:ADDRESS:PORT...
// Each message is the argument that its socket is for. An address that is in use gets no message.

import dgram = require('node:dgram');
import events = require('node:events');
import net = require('node:net');

const [mode, ...args] = process.argv.slice(2);

const sendToParent = (argument: string, socket: net.Server | net.Socket | dgram.Socket): Promise<unknown> =>
  new Promise((sent) => process.send?.(argument, socket, undefined, sent));

function dial(port: string, [host, ...others]: string[]): void {
  // Pause the socket: any bytes that this process read would never reach the parent.
  const socket = net
    .connect({ host, port: Number(port) }, () => sendToParent(port, socket).then(() => process.exit(0)))
    .pause();
  if (others.length > 0) socket.once('error', () => dial(port, others));
}

async function bindAll(): Promise<void> {
  for (const argument of args) {
    const [protocol, address, port] = argument.split(':');
    const socket =
      protocol === 'udp'
        ? dgram.createSocket('udp4').bind(Number(port), address)
        : net.createServer().listen(Number(port), address);
    try {
      await events.once(socket, 'listening');
    } catch (error) {
      if (['EADDRINUSE', 'EADDRNOTAVAIL'].includes(String((error as NodeJS.ErrnoException).code))) continue;
      throw error;
    }
    await sendToParent(argument, socket);
    // Close this process's copy, so that it takes no connection that is meant for the parent.
    socket.close();
  }
  process.exit(0);
}

// Exit if the worker dies, so that the ports are freed. This polls, because Node emits no `disconnect` event while
// a socket that was sent awaits the worker's acknowledgement.
setInterval(() => process.connected || process.exit(1), 100);

if (mode === 'dial') dial(String(args[0]), ['127.0.0.1', '::1']);
else void bindAll();
