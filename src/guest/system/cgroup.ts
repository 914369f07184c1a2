import { existsSync, readFileSync } from 'node:fs';

const MEMORY_EVENTS = ['/sys/fs/cgroup/memory.events', '/sys/fs/cgroup/memory/memory.oom_control'].find(
  existsSync,
);

/** How many processes the kernel has killed because the container was out of memory. */
export function countOutOfMemoryKills(): number {
  if (!MEMORY_EVENTS) return 0;
  return Number(/^oom_kill (\d+)/m.exec(readFileSync(MEMORY_EVENTS, 'latin1'))?.[1] ?? 0);
}
