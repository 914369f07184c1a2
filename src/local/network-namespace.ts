import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlink } from 'node:fs/promises';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { messageOf } from '../shared/errors.js';
import { oneLine } from '../shared/text.js';

/** An ordinary user can have a network namespace only inside a user namespace. */
const needsUserNamespace = process.getuid?.() !== 0;

/** The start of a command line that runs a program in the network namespace of a process. */
export function enterNetworkOf(pid: number): string[] {
  const asUser = needsUserNamespace ? ['--user', '--preserve-credentials'] : [];
  return ['nsenter', '--target', String(pid), '--net', ...asUser];
}

/** False once a process has entered another network namespace, or has ended. */
export async function sharesNetwork(pid: number): Promise<boolean> {
  return (await readlink(`/proc/${pid}/ns/net`).catch(() => '')) === (await readlink('/proc/self/ns/net'));
}

/**
 * Makes a network namespace that has only loopback, and calls `start` with the start of a command line
 * that enters it. The namespace lasts while a process is in it.
 */
export async function withNetworkNamespace<T>(start: (enter: string[]) => Promise<T>): Promise<T> {
  const asUser = needsUserNamespace ? ['--unshare-user', '--uid', '0', '--gid', '0'] : [];
  // bubblewrap brings loopback up, which `unshare` does not.
  const args = ['--ro-bind', '/', '/', '--unshare-net', ...asUser, '/bin/sh', '-c', 'echo $$; read -r _'];
  const maker = spawn('bwrap', args);
  const complaint = text(maker.stderr);
  const [pid] = await Promise.race([once(maker.stdout, 'data'), once(maker, 'close').then(() => [])]);
  if (!pid) throw new Error(await complaint);
  try {
    return await start(enterNetworkOf(Number(pid)));
  } finally {
    maker.stdin.end();
  }
}

/** Why this machine cannot give a program a network namespace. Undefined if it can. */
export async function networkNamespaceObstacle(): Promise<string | undefined> {
  if (process.platform !== 'linux') return 'only Linux has network namespaces';
  try {
    await withNetworkNamespace(([program = '', ...args]) => promisify(execFile)(program, [...args, 'true']));
    return undefined;
  } catch (error) {
    return `bubblewrap could not make a network namespace (${oneLine(messageOf(error), 200)})`;
  }
}
