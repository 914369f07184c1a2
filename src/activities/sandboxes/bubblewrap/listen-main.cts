// Opens a port in the network namespace that it is started in, and hands the socket to its parent.
// usage: node listen-main.cjs PORT

import net = require('node:net');

const server = net.createServer().listen(Number(process.argv[2]), '127.0.0.1', () => {
  process.send?.('listening', server, undefined, () => process.exit(0));
});
