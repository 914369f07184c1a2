// Linux lists the TCP sockets of a network namespace, with their owners, in /proc/PID/net.

import type { Socket } from 'node:net';
import { readIfExists } from '../stores/private-file.js';

const ESTABLISHED = '01';
const LISTENING = '0A';

/** How often `peerUid` reads the table. One read can miss a row if other sockets open or close meanwhile. */
const MAX_READS = 3;

interface Row {
  local: string;
  remote: string;
  state: string;
  uid: number;
}

/**
 * Reads the table. This takes milliseconds even for a few rows, because the kernel walks its whole hash
 * table.
 */
function rowsOf(pid: number | 'self', table: 'tcp' | 'tcp6'): Row[] {
  const lines = readIfExists(`/proc/${pid}/net/${table}`)?.trim().split('\n').slice(1) ?? [];
  return lines.map((line) => {
    // Strip the prefix with which an IPv6 socket shows an IPv4 address.
    const [, local = '', remote = '', state = '', , , , uid] = line
      .trim()
      .replaceAll('0000000000000000FFFF0000', '')
      .split(/\s+/);
    return { local, remote, state, uid: Number(uid) };
  });
}

/** Formats an IPv4 address and port as the table does on a little-endian machine. */
function endpoint(address = '', port = 0): string {
  const bytes = Buffer.from(address.split('.').map(Number)).reverse();
  return `${bytes.toString('hex')}:${port.toString(16).padStart(4, '0')}`.toUpperCase();
}

/** Whether an IPv4 socket listens on the port in the network namespace of a process. */
export function listensIn(pid: number, address: string, port: number): boolean {
  const wanted = endpoint(address, port);
  return rowsOf(pid, 'tcp').some(({ local, state }) => state === LISTENING && local === wanted);
}

/**
 * The uid at the other end of a loopback connection. Undefined once that end has closed, because the table
 * then lists the socket as owned by root.
 */
export function peerUid(socket: Socket): number | undefined {
  const peer = endpoint(socket.remoteAddress, socket.remotePort);
  const own = endpoint(socket.localAddress, socket.localPort);
  const isPeer = ({ local, remote }: Row): boolean => local === peer && remote === own;
  for (let read = 0; read < MAX_READS; read++) {
    const row = rowsOf('self', 'tcp').find(isPeer) ?? rowsOf('self', 'tcp6').find(isPeer);
    if (row) return row.state === ESTABLISHED ? row.uid : undefined;
  }
  return undefined;
}
