import { once } from 'node:events';
import { Duplex, PassThrough } from 'node:stream';
import type Docker from 'dockerode';
import { connectionRefused } from '../errors.js';
import { execute, tolerate } from './engine.js';

/** The processes of a container, by their pids on the engine's machine. None unless it runs. */
export async function membersOf(container: Docker.Container): Promise<{ pid: number; command: string }[]> {
  const listing: { Titles: string[]; Processes: string[][] | null } | undefined = await container
    .top()
    .catch(tolerate(404, 409, 500));
  const { Titles = [], Processes } = listing ?? {};
  return (Processes ?? [])
    .map((row) => ({ pid: Number(row[Titles.indexOf('PID')]), command: row.at(-1) ?? '' }))
    .filter(({ command }) => !command.endsWith('<defunct>'));
}

/** `nc` says nothing when it connects, so the kernel's table is asked first, and one byte says that it listens. */
const DIAL = `listens() { grep -q " $1:$2 0*:0000 0A " /proc/net/tcp /proc/net/tcp6; }
if listens '\\(0*\\|[0F]*0100007F\\)' "$2"; then host=127.0.0.1; elif listens '0*01000000' "$2"; then host=::1; else exit 1; fi
echo && exec nc "$host" "$1"`;

/** Carries a connection over the engine's API, which is all that the worker shares with it. */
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
