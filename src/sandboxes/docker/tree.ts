import { once } from 'node:events';
import { Duplex, PassThrough } from 'node:stream';
import type Docker from 'dockerode';
import { connectionRefused } from '../errors.js';
import { execute, tolerate } from './engine.js';

/** The processes of a container, with their pids on the engine's machine. Empty unless the container is running. */
export async function processesOf(container: Docker.Container): Promise<{ pid: number; command: string }[]> {
  const listing: { Titles: string[]; Processes: string[][] | null } | undefined = await container
    .top()
    .catch(tolerate(404, 409, 500));
  const { Titles = [], Processes } = listing ?? {};
  return (Processes ?? []).flatMap((row) => {
    const command = row.at(-1);
    return command === undefined || command.endsWith('<defunct>')
      ? []
      : { pid: Number(row[Titles.indexOf('PID')]), command };
  });
}

/**
 * `nc` does not report that it has connected. So this script checks the kernel's socket table first, and prints
 * one byte if the port has a listener.
 */
const DIAL = `listens() { grep -q " $1:$2 0*:0000 0A " /proc/net/tcp /proc/net/tcp6; }
if listens '\\(0*\\|[0F]*0100007F\\)' "$2"; then host=127.0.0.1; elif listens '0*01000000' "$2"; then host=::1; else exit 1; fi
echo && exec nc "$host" "$1"`;

/** Connects to a port in a sandbox through the engine's API, which is the worker's only link to a sandbox. */
export async function dialThrough(holder: Docker.Container, user: string, port: number): Promise<Duplex> {
  const writable = new PassThrough();
  const inHex = port.toString(16).toUpperCase().padStart(4, '0');
  const { stdout } = await execute(
    holder,
    { Cmd: ['/bin/sh', '-c', DIAL, 'sh', String(port), inHex], User: user },
    writable,
  );
  await once(stdout, 'readable');
  if (stdout.read(1) === null) throw connectionRefused(port);
  const connection = new Duplex({
    read: () => void stdout.resume(),
    write: (chunk, _, done) => void writable.write(chunk, () => done()),
    final: (done) => void writable.end(() => done()),
    destroy(error, done) {
      stdout.destroy();
      done(error);
    },
  });
  stdout
    .on('data', (chunk) => {
      if (!connection.push(chunk)) stdout.pause();
    })
    .once('end', () => connection.push(null));
  return connection;
}
