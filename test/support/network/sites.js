import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';

/** An authority and one certificate for these names, made by OpenSSL and so by none of Writ's code. */
export function makeCertificates(folder, names, prefix = 'site') {
  const at = (name) => join(folder, `${prefix}-${name}.pem`);
  const make = (name, ...more) =>
    execFileSync(
      'openssl',
      [
        ...['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-days', '2'],
        ...['-subj', `/CN=${prefix} ${name}`, '-keyout', at(`${name}-key`), '-out', at(name), ...more],
      ],
      { stdio: 'pipe' },
    );
  make('ca', '-addext', 'keyUsage=critical,keyCertSign');
  make(
    'leaf',
    ...['-CA', at('ca'), '-CAkey', at('ca-key'), '-addext', 'basicConstraints=CA:FALSE'],
    ...['-addext', `subjectAltName=${names.map((name) => `DNS:${name}`).join(',')}`],
  );
  return { caFile: at('ca'), cert: readFileSync(at('leaf')), key: readFileSync(at('leaf-key')) };
}

/** Listens on a free loopback port, and stops with all its connections. */
export async function onLoopback(server, wantedPort = 0) {
  const sockets = new Set();
  let connections = 0;
  server.on('connection', (socket) => {
    connections++;
    sockets.add(socket.on('error', () => {}).once('close', () => sockets.delete(socket)));
  });
  await once(server.listen(wantedPort, '127.0.0.1'), 'listening');
  const { port } = server.address();
  return {
    server,
    port,
    address: `127.0.0.1:${port}`,
    connections: () => connections,
    async stop() {
      for (const socket of sockets) socket.destroy();
      await new Promise((closed) => server.close(closed));
    },
  };
}

/** A web server that notes what it is asked. A path with no route reads the body and says "ok". */
export async function startSite({ tls, routes = {}, port } = {}) {
  const seen = [];
  const handle = async (request, response) => {
    const { method, url, headers } = request;
    const note = { method, url, headers };
    seen.push(note);
    const route = routes[url.split('?')[0]] ?? routes['*'];
    if (route) return route(request, response);
    note.body = (await buffer(request).catch(() => '')).toString();
    response.end('ok\n');
  };
  const server = tls ? https.createServer(tls, handle) : http.createServer(handle);
  return { ...(await onLoopback(server, port)), seen, routes };
}
