import { readFileSync, readlinkSync, statSync } from 'node:fs';
import { hasErrno } from '../../shared/errors.js';
import { KiB } from '../../shared/limits.js';
import { oneLine } from '../../shared/text.js';
import { readIfExists } from '../../stores/private-file.js';
import type { ProcessEnd, StopReason } from '../process-state.js';
import type { ProcessFolder } from '../supervised/process-folder.js';
import { type Cgroup, readCgroup } from './cgroups.js';
import { reportedPid } from './holder.js';

/** What the worker notes before a start, for itself or a later worker. */
export interface Staging {
  bootId: string;
  cgroup?: Cgroup;
}

export function currentBootId(): string {
  return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
}

export function readStaging(folder: ProcessFolder): Staging | undefined {
  return JSON.parse(readIfExists(folder.file('staging.json')) || 'null') ?? undefined;
}

/** The pid of the tree's first process, while any of the tree is left. */
export function liveInit(folder: ProcessFolder): number | undefined {
  const status = readIfExists(folder.file('status')) ?? '';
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
  // It becomes a zombie only after the kernel has ended the rest of its namespace.
  return /^State:\s+[^ZX\s]/m.test(readIfExists(`/proc/${pid}/status`) ?? '') ? pid : undefined;
}

/** Reads how a process ended from what bubblewrap, the supervisor and the kernel recorded. */
export function readProcessEnd(folder: ProcessFolder): ProcessEnd {
  const [code, diskKb, reason] = readFileSync(folder.file('exit'), 'utf8').trim().split(' ');
  const exitCode = Number(code);
  // bubblewrap's own failures exit 1 too, but report no exit code.
  if (exitCode === 1 && !readIfExists(folder.file('status'))?.includes('exit-code')) {
    return { kind: 'not_started', reason: oneLine(readIfExists(folder.file('stderr')) ?? '', 600) };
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

/** The second line of the shell's `times`: user and system time of its children. A full disk loses it. */
function childrenCpuMs(folder: ProcessFolder): number | undefined {
  const line = readIfExists(folder.file('times'))?.split('\n')[1];
  if (!line) return undefined;
  const parts = [...line.matchAll(/(\d+)m([\d.]+)s/g)];
  return Math.round(
    parts.reduce((sum, [, minutes, seconds]) => sum + Number(minutes) * 60 + Number(seconds), 0) * 1000,
  );
}
