import { spawn } from 'node:child_process';
import type { Writable } from 'node:stream';
import { SANDBOX_HOME, WORKSPACE } from '../../shared/fields.js';
import { type Argv, joinArgv } from '../argv.js';
import { UTILITIES } from '../host-paths.js';
import { SANDBOX_UID } from '../sandbox-spec.js';
import { endOfChild, type ToolRun, type ToolSpec, watchTool } from '../tool-run.js';
import { HOLDER_BWRAP, HOLDER_PROC, inNetworkOf } from './holder.js';
import type { Host } from './host.js';
import { CODING_DEFAULTS, HOSTNAME, SANDBOX_ROOT, WRITABLE } from './root-view.js';
import { seccompFilter } from './seccomp.js';

/** The descriptor from which bubblewrap reads the seccomp filter. */
const SECCOMP_FD = 4;

/**
 * The start of a command line that runs a process inside a sandbox. bubblewrap options and a command may follow.
 * The process gets a PID namespace of its own, unless it `sharesPids` with the holder.
 */
export function enterSandbox(host: Host, holderPid: number, { sharesPids = false } = {}): Argv {
  const owner = String(host.owner);
  const path = [CODING_DEFAULTS.wrappers, ...host.toolchains.path].join(':');
  const env = { ...CODING_DEFAULTS.variables, PATH: path, HOME: SANDBOX_HOME, USER: 'writ' };
  return joinArgv(
    [...inNetworkOf(host, holderPid), '--mount'],
    // Without a fork, bubblewrap itself stays outside the PID namespace, where no workload can signal it.
    sharesPids ? ['--pid', '--no-fork'] : [],
    // When Writ is root, switch to the unprivileged uid first. Otherwise the sandbox's user would map to
    // root, and own every root-owned file in the sandbox.
    host.owner === undefined ? [] : ['--setuid', owner, '--setgid', owner],
    [HOLDER_BWRAP, '--unshare-user', '--unshare-ipc'],
    ['--unshare-uts', '--unshare-cgroup-try'],
    // Older versions of bubblewrap lack this option. The seccomp filter refuses new user namespaces there
    // too.
    host.canDisableUserns ? ['--disable-userns'] : [],
    ['--uid', String(SANDBOX_UID), '--gid', String(SANDBOX_UID), '--hostname', HOSTNAME],
    ['--cap-drop', 'ALL', '--seccomp', String(SECCOMP_FD), '--new-session', '--die-with-parent'],
    ['--bind', SANDBOX_ROOT, '/', '--dev', '/dev'],
    // With --as-pid-1 bubblewrap waits for PID 1, so bubblewrap's exit means that every process in the
    // namespace has ended.
    sharesPids ? ['--bind', HOLDER_PROC, '/proc'] : ['--unshare-pid', '--as-pid-1', '--proc', '/proc'],
    ['--bind', '/shm', WRITABLE.shm, '--remount-ro', '/dev', '--chdir', '/', '--clearenv'],
    Object.entries(env).flatMap(([name, value]) => ['--setenv', name, value]),
  );
}

/** Runs one of Writ's own helper scripts inside the sandbox. */
export function runTool(
  host: Host,
  holderPid: number,
  { script, args = [], stdin, overridePermissions }: ToolSpec,
): ToolRun {
  const [program, ...rest] = joinArgv(
    enterSandbox(host, holderPid),
    // The capability applies within the process's user namespace, so it covers only the sandbox's own files.
    overridePermissions ? ['--cap-add', 'CAP_DAC_OVERRIDE'] : [],
    ['--setenv', 'PATH', UTILITIES],
    ['/bin/sh', '-c', `umask 022; cd ${WORKSPACE} || exit; ${script}`, 'sh', ...args],
  );
  const child = spawn(program, rest, {
    env: { PATH: UTILITIES },
    stdio: ['pipe', 'pipe', 'pipe', 'ignore', 'pipe'],
  });
  const filter = seccompFilter({ refuseFallocate: true, refuseAffinity: false });
  (child.stdio[SECCOMP_FD] as Writable).on('error', () => {}).end(filter);
  const [sink, stdout] = child.stdio as unknown as [Writable, NodeJS.ReadStream];
  return { stdout, finished: watchTool(endOfChild(child), { source: stdin, sink }), isRoot: false };
}
