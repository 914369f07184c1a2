// A minimal TLS-terminating proxy, as a baseline for Writ's. It copies between two TLS sockets, and prints its port.
// usage: node tls-relay.js CERTIFICATES_FOLDER SERVER_PORT

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect, createServer } from 'node:tls';

const [folder, port] = process.argv.slice(2);
const [key, cert, ca] = ['leaf-key', 'leaf', 'ca'].map((name) =>
  readFileSync(join(folder, `site-${name}.pem`)),
);

const relay = createServer({ key, cert, highWaterMark: 512 * 1024 }, (client) => {
  const server = connect({ host: '127.0.0.1', port: Number(port), servername: client.servername, ca });
  // As in Writ's proxy, the records of one turn of the event loop go in one write.
  server.on('data', () => {
    if (client.writableCorked) return;
    client.cork();
    setImmediate(() => client.uncork());
  });
  for (const socket of [client, server]) socket.on('error', () => {});
  client.pipe(server).pipe(client);
});
relay.listen(0, '127.0.0.1', () => console.log(relay.address().port));
