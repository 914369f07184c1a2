// Runs in the cluster's network namespace, until its parent goes.
//   forward HOST PORT   carries the connections of a server that the parent sends to HOST:PORT
//   listen HOST PORT    listens on HOST:PORT, and sends the server to the parent

import { createServer } from 'node:net';
import { relay } from './relay.js';

const [mode, host, port] = process.argv.slice(2);
process.on('disconnect', () => process.exit());
if (mode === 'listen') {
  const server = createServer().listen(Number(port), host, () =>
    process.send('server', server, () => server.close()),
  );
} else {
  process.once('message', (_, server) => {
    relay(server, host, Number(port));
    process.send('relaying');
  });
}
