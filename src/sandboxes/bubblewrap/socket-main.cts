// Opens a socket in this process's network namespace, and sends the socket to the parent process.
// usage: node socket-main.cjs listen|dial PORT

import net = require('node:net');

const mode = process.argv[2];
const port = Number(process.argv[3]);
const sendToParent = (socket: net.Server | net.Socket): void =>
  void process.send?.('open', socket, undefined, () => process.exit(0));

function dial([host, ...others]: string[]): void {
  // Pause the socket: any bytes that this process read would never reach the parent.
  const socket = net.connect({ host, port }, () => sendToParent(socket)).pause();
  if (others.length > 0) socket.once('error', () => dial(others));
}

if (mode === 'dial') dial(['127.0.0.1', '::1']);
else
  net.createServer().listen(port, '127.0.0.1', function (this: net.Server) {
    sendToParent(this);
  });
