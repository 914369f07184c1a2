import type { Endpoint } from './endpoint.js';

/** A row of /proc/net/tcp or its like. */
export interface SocketRow {
  local: Endpoint;
  remote: Endpoint;
  /** 0 once every process has closed the socket. */
  inode: number;
}

export type TableName = 'tcp' | 'tcp6' | 'udp' | 'udp6';

/** The states SYN_SENT, TIME_WAIT and LISTEN, in which a socket is not the client of an accepted connection. */
const IGNORED_STATES = /^(02|06|0A)$/;
/** The first 96 bits of an IPv6 socket's address when it uses IPv4, as Java's sockets do, or has no address. */
const IPV4_IN_IPV6 = /^0{16}(FFFF0000|0{8}(?=0{8}:))/;

/** Lists the IPv4 client sockets of a table, by local port. */
export function parseSocketTable(table: string): Map<number, SocketRow[]> {
  const byPort = new Map<number, SocketRow[]>();
  for (const line of table.split('\n').slice(1)) {
    const [, from, to, state, , , , , , inode] = line.trim().split(/ +/);
    if (!from || !to || IGNORED_STATES.test(String(state))) continue;
    const [local, remote] = [parseEndpoint(from), parseEndpoint(to)];
    if (!local || !remote) continue;
    const rows = byPort.get(local.port) ?? [];
    rows.push({ local, remote, inode: Number(inode) });
    byPort.set(local.port, rows);
  }
  return byPort;
}

/** Parses `0100007F:0050` as 127.0.0.1:80. Both architectures that Writ supports are little-endian. */
function parseEndpoint(text: string): Endpoint | undefined {
  const [, address, port] = /^(\w{8}):(\w{4})$/.exec(text.replace(IPV4_IN_IPV6, '')) ?? [];
  if (!address || !port) return undefined;
  return { address: Buffer.from(address, 'hex').reverse().join('.'), port: Number.parseInt(port, 16) };
}
