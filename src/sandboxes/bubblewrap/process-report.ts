import { readFileSync, readlinkSync, statSync } from 'node:fs';
import { hasErrno } from '../../shared/errors.js';
import { KiB } from '../../shared/limits.js';
import { oneLine } from '../../shared/text.js';
import { readIfExists } from '../../stores/private-file.js';
import { type Cgroup, readCgroup } from '../cgroups.js';
import type { ProcessEnd, StopReason } from '../process-state.js';
import type { ProcessFolder } from '../state/process-folder.js';
import { reportedPid } from './holder.js';
import type { SharedTree } from './shared-tree.js';

/** What the worker records before it starts a process, for itself or a later worker. */
export interface Staging {
  bootId: string;
  cgroup?: Cgroup;
  /** Set if the process shares the sandbox's PID namespace. */
  tree?: SharedTree;
}

export function currentBootId(): string {
  return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
}

export function readStaging(folder: ProcessFolder): Staging | undefined {
  return JSON.parse(readIfExists(folder.file('staging.json')) || 'null') ?? undefined;
}

/**
 * The host pid of the process that is PID 1 in the workload's own PID namespace. Undefined before it starts, and
 * once every process in that namespace has ended.
 */
export function liveInitPid(folder: ProcessFolder): number | undefined {
  const status = readIfExists(folder.file('status'));
  if (!status) return undefined;
  const pid = reportedPid(status);
  // bubblewrap reports an exit code only after it has reaped that process.
  if (!pid || status.includes('exit-code') || readStaging(folder)?.bootId !== currentBootId())
    return undefined;
  try {
    const namespace = /"pid-namespace": (\d+)/.exec(status)?.[1];
    if (readlinkSync(`/proc/${pid}/ns/pid`) !== `pid:[${namespace}]`) return undefined;
  } catch (error) {
    if (hasErrno(error, 'ENOENT', 'ESRCH', 'EACCES')) return undefined;
    throw error;
  }
  // The first process becomes a zombie only after the kernel has ended the rest of its PID namespace.
  return readIfExists(`/proc/${pid}/status`)?.match(/^State:\s+[^ZX\s]/m) ? pid : undefined;
}

/** Reads how a process ended from what bubblewrap, the supervisor and the kernel recorded. */
export function readProcessEnd(folder: ProcessFolder): ProcessEnd {
  const [code, diskKb, reason] = readFileSync(folder.file('exit'), 'utf8').trim().split(' ');
  const exitCode = Number(code);
  // Exit code 1 can come from the program or from bubblewrap itself. Only in the first case does the status
  // file have an exit code.
  if (exitCode === 1 && !readIfExists(folder.file('status'))?.includes('exit-code')) {
    const errorText = readIfExists(folder.file('stderr')) || 'bubblewrap exited without a message';
    return { kind: 'not_started', reason: oneLine(errorText, 600) };
  }
  const cgroup = readStaging(folder)?.cgroup;
  const readings = cgroup && readCgroup(cgroup, readIfExists(folder.file('counters')));
  const wallMs = Math.round(
    statSync(folder.file('exit')).mtimeMs - statSync(folder.file('staging.json')).mtimeMs,
  );
  return {
    kind: 'exited',
    exitCode,
    stoppedFor: readings?.outOfMemory ? 'out_of_memory' : (reason as StopReason | undefined),
    usage: {
      wallMs,
      cpuMs: readings?.cpuMs ?? childrenCpuMs(folder),
      peakMemoryBytes: readings?.peakMemoryBytes,
      diskBytes: diskKb ? Number(diskKb) * KiB : undefined,
    },
  };
}

/** Reads the CPU time from the second line of the shell's `times`. The file is empty if the disk was full. */
function childrenCpuMs(folder: ProcessFolder): number | undefined {
  const line = readIfExists(folder.file('times'))?.split('\n')[1];
  if (!line) return undefined;
  const parts = [...line.matchAll(/(\d+)m([\d.]+)s/g)];
  return Math.round(
    parts.reduce((sum, [, minutes, seconds]) => sum + Number(minutes) * 60 + Number(seconds), 0) * 1000,
  );
}
