// The only way to reach the embedded Temporal server, which has no authentication of its own.
// The relay accepts the stack's owner and root, and refuses other users and web pages.
// usage: node relay-main.js HOME

import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { locateHome } from '../config/home.js';
import { dialInNamespace } from '../sandboxes/bubblewrap/sockets.js';
import { openLog } from '../workers/log.js';
import { enterNetworkOf } from './network-namespace.js';
import { LOOPBACK, readPlan } from './plan.js';
import { peerUid } from './tcp-table.js';
import { listeningPid } from './temporal-server.js';
import { createUiProxy } from './ui-proxy.js';

const log = openLog();
const home = locateHome(process.argv[2]);
const plan = readPlan(home);
if (!plan) throw new Error('No plan to follow. Use `writ up`.');
const { ports, temporalExposure } = plan;

function isAllowed(socket: Socket): boolean {
  // Only Linux reveals which user owns a TCP connection.
  if (process.platform !== 'linux') return true;
  const uid = peerUid(socket);
  if (uid === 0 || uid === process.getuid?.()) return true;
  if (uid !== undefined) log.warn({ uid, port: socket.localPort }, 'Refused a connection of another user');
  return false;
}

async function dial(port: number): Promise<Socket> {
  if (temporalExposure) return connect(port, LOOPBACK);
  const pid = listeningPid(home, port);
  if (!pid) throw new Error('Temporal does not listen yet');
  return dialInNamespace(enterNetworkOf(pid), port);
}

async function listen(port: number, accept: (socket: Socket) => void): Promise<void> {
  const server = createServer({ noDelay: true }, (socket) => {
    socket.on('error', () => {});
    if (isAllowed(socket)) accept(socket);
    else socket.resetAndDestroy();
  });
  await once(server.listen(port, LOOPBACK), 'listening');
  server.on('error', (error) => log.warn(error));
}

async function relay(client: Socket, port: number): Promise<void> {
  const server = await dial(port);
  pipeline(client, server, client, () => {
    client.destroy();
    server.destroy();
  });
}

const { temporal, ui, uiServer } = ports;
if (ui && uiServer) {
  const proxy = createUiProxy(() => dial(uiServer));
  await listen(ui, (socket) => proxy.emit('connection', socket));
}
if (temporal && !temporalExposure)
  await listen(temporal, (client) => relay(client, temporal).catch(() => client.destroy()));
