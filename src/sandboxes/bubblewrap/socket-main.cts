// Opens a socket in the network namespace that it is started in, and hands it to its parent.
// usage: node socket-main.cjs listen|dial PORT

import net = require('node:net');

const wanted = process.argv[2];
const port = Number(process.argv[3]);
const handOver = (socket: net.Server | net.Socket): void =>
  void process.send?.('open', socket, undefined, () => process.exit(0));

function dial([host, ...others]: string[]): void {
  // It reads nothing, since what it read would be lost to the parent.
  const socket = net.connect({ host, port }, () => handOver(socket)).pause();
  if (others.length > 0) socket.once('error', () => dial(others));
}

if (wanted === 'dial') dial(['127.0.0.1', '::1']);
else
  net.createServer().listen(port, '127.0.0.1', function (this: net.Server) {
    handOver(this);
  });
