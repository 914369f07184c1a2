import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlink } from 'node:fs/promises';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { messageOf } from '../shared/errors.js';
import { oneLine } from '../shared/text.js';

/** An ordinary user can have a network namespace only inside a user namespace. */
const needsUserNamespace = process.getuid?.() !== 0;

/** A command prefix that runs a program in the network namespace of the process `pid`. */
export function enterNetworkOf(pid: number): [string, ...string[]] {
  const asUser = needsUserNamespace ? ['--user', '--preserve-credentials'] : [];
  return ['nsenter', '--target', String(pid), '--net', ...asUser];
}

/** Whether the process `pid` is in this process's network namespace. False if it has ended. */
export async function sharesNetwork(pid: number): Promise<boolean> {
  return (await readlink(`/proc/${pid}/ns/net`).catch(() => '')) === (await readlink('/proc/self/ns/net'));
}

/**
 * Creates a network namespace with only loopback, and calls `start` with a command prefix that enters it. The
 * namespace exists for as long as a process is in it.
 */
export async function withNetworkNamespace<T>(
  start: (enter: [string, ...string[]]) => Promise<T>,
): Promise<T> {
  const asUser = needsUserNamespace ? ['--unshare-user', '--uid', '0', '--gid', '0'] : [];
  // bubblewrap brings loopback up, which `unshare` does not.
  const args = ['--ro-bind', '/', '/', '--unshare-net', ...asUser, '/bin/sh', '-c', 'echo $$; read -r _'];
  const holder = spawn('bwrap', args);
  const stderr = text(holder.stderr);
  const [pid] = await Promise.race([once(holder.stdout, 'data'), once(holder, 'close').then(() => [])]);
  if (!pid) throw new Error(await stderr);
  try {
    return await start(enterNetworkOf(Number(pid)));
  } finally {
    holder.stdin.end();
  }
}

/** Why this machine cannot create a network namespace, or undefined if it can. */
export async function networkNamespaceObstacle(): Promise<string | undefined> {
  if (process.platform !== 'linux') return 'only Linux has network namespaces';
  try {
    await withNetworkNamespace(([program, ...args]) => promisify(execFile)(program, [...args, 'true']));
    return undefined;
  } catch (error) {
    return `bubblewrap could not make a network namespace (${oneLine(messageOf(error), 200)})`;
  }
}
