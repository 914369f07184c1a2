// Runs in a container on a sandbox's network, listens on a port, and relays each connection over stdin and stdout.
// HTTP/2 multiplexes the connections, with flow control for each.
// usage: node -e THIS PORT

import http2 = require('node:http2');
import net = require('node:net');
import stream = require('node:stream');

const WINDOW_BYTES = 2 ** 20;

const server = net.createServer({ allowHalfOpen: true, noDelay: true });
server.listen(Number(process.argv.at(-1)), '127.0.0.1', () => {
  const session = http2.connect('http://worker', {
    createConnection: () => stream.Duplex.from({ readable: process.stdin, writable: process.stdout }),
    settings: { initialWindowSize: WINDOW_BYTES, maxFrameSize: WINDOW_BYTES },
    maxSessionMemory: 1024,
  });
  session.once('connect', () => session.setLocalWindowSize(2 ** 30));
  session.once('close', () => process.exit(0));
  server.on('connection', (socket) => {
    const relayed = session.request({ ':method': 'POST' });
    const ignore = (): void => {};
    socket.on('error', ignore).pipe(relayed).on('error', ignore).pipe(socket);
    relayed.once('close', () => (relayed.readableEnded ? socket.destroySoon() : socket.destroy()));
    // When the client disconnects, end the stream, and reset it only if the worker goes on sending. HTTP/2
    // closes a whole session that has too many resets.
    socket.once('close', () =>
      relayed
        .unpipe()
        .end()
        .once('data', () => relayed.close(http2.constants.NGHTTP2_CANCEL))
        .resume(),
    );
  });
});
