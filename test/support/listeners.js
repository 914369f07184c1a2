import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';

/** Where a process listens in this network namespace. The address is in the kernel's hex. */
export function listenersOf(pid) {
  const sockets = readdirSync(`/proc/${pid}/fd`).flatMap((fd) => {
    try {
      return /^socket:\[(\d+)]/.exec(readlinkSync(`/proc/${pid}/fd/${fd}`))?.[1] ?? [];
    } catch {
      return [];
    }
  });
  return ['tcp', 'tcp6']
    .map((table) => `/proc/net/${table}`)
    .flatMap((table) => (existsSync(table) ? readFileSync(table, 'utf8').split('\n') : []))
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => fields[3] === '0A' && sockets.includes(fields[9]))
    .map((fields) => fields[1].split(':'))
    .map(([address, port]) => ({ address, port: Number.parseInt(port, 16) }));
}
