import { existsSync, readFileSync } from 'node:fs';
import { WORKLOADS_CGROUP } from '../protocol/messages.js';

const MEMORY_EVENTS = [
  `${WORKLOADS_CGROUP}/memory.events`,
  '/sys/fs/cgroup/memory.events',
  '/sys/fs/cgroup/memory/memory.oom_control',
].find(existsSync);

/** How many processes the kernel has killed because the sandbox was out of memory. */
export function countOutOfMemoryKills(): number {
  if (!MEMORY_EVENTS) return 0;
  return Number(/^oom_kill (\d+)/m.exec(readFileSync(MEMORY_EVENTS, 'latin1'))?.[1] ?? 0);
}
