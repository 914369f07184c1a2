import http from 'node:http';
import { connect } from 'node:net';
import { onLoopback } from './sites.js';

/** Stands in for the internet: whatever host it is asked for, it dials one of two loopback ports. */
export async function startCompanyProxy({ login, plainPort, securePort }) {
  const asked = [];
  const admits = ({ method, url, headers }) => {
    asked.push(`${method} ${url}`);
    return headers['proxy-authorization'] === `Basic ${Buffer.from(login).toString('base64')}`;
  };
  const server = http.createServer((request, response) => {
    if (!admits(request)) return response.writeHead(407).end();
    const { pathname, search } = new URL(request.url);
    const { 'proxy-authorization': _, ...headers } = request.headers;
    const options = {
      host: '127.0.0.1',
      port: plainPort,
      method: request.method,
      path: pathname + search,
      headers,
    };
    const onward = http.request(options, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    request.pipe(onward.on('error', () => response.destroy()));
  });
  server.on('connect', (request, socket) => {
    if (!admits(request)) return socket.end('HTTP/1.1 407 Login\r\n\r\n');
    const onward = connect(request.url.endsWith(':80') ? plainPort : securePort, '127.0.0.1', () => {
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      socket.pipe(onward).pipe(socket);
    });
    onward.on('error', () => socket.destroy());
    socket.once('close', () => onward.destroy());
  });
  return { ...(await onLoopback(server)), asked };
}
