import { KiB } from '../../shared/limits.js';
import type { Limits } from './limit-plan.js';

export interface BudgetView {
  /** Files to add to the process's inputs. */
  files: Record<string, string>;
  /** bubblewrap options. */
  options: string[];
}

/**
 * Shows a process its budget where runtimes look for the machine's size, so that they choose a heap and a number
 * of workers that fit. `inputs` is the process's inputs folder, as the holder sees it.
 */
export function budgetView({ memoryMb }: Limits, cores: number[], inputs: string): BudgetView {
  const kb = memoryMb.value * KiB;
  const sizes = {
    MemTotal: kb,
    MemFree: kb,
    MemAvailable: kb,
    Buffers: 0,
    Cached: 0,
    SwapTotal: 0,
    SwapFree: 0,
  };
  const meminfo = Object.entries(sizes).map(([name, size]) => `${name}: ${size} kB\n`);
  return {
    files: {
      meminfo: meminfo.join(''),
      'sys/devices/system/cpu/online': `${cores.toSorted((one, other) => one - other)}\n`,
    },
    options: [
      ...['--ro-bind', `${inputs}/meminfo`, '/proc/meminfo', '--ro-bind', `${inputs}/sys`, '/sys'],
      // Java gets the size of memory from a system call, and not from /proc/meminfo.
      ...['--setenv', 'JAVA_TOOL_OPTIONS', `-XX:MaxRAM=${memoryMb.value}m`],
    ],
  };
}
