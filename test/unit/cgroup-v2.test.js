// A host has one cgroup version, so version 2 is checked here against files laid out as the kernel's are.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import {
  childCgroup,
  createCgroup,
  joinFiles,
  readCgroup,
} from '../../dist/activities/sandboxes/bubblewrap/cgroups.js';
import { temporaryFolder } from '../support/processes.js';

const root = temporaryFolder('cgroup');
afterAll(() => rmSync(root, { recursive: true }));
const group = childCgroup({ version: 2, memory: root, pids: root, cpu: root, cpuacct: root }, 'action');
const file = (name) => join(root, 'action', name);

test('limits go to the files of version 2', () => {
  mkdirSync(file(''), { recursive: true });
  writeFileSync(file('memory.swap.max'), 'max');
  createCgroup(group, { cpu: 0.5, memoryMb: 64, pids: 10 });
  const written = ['cpu.max', 'memory.max', 'memory.swap.max', 'pids.max'].map((name) =>
    readFileSync(file(name), 'utf8'),
  );
  expect(written).toEqual(['50000 100000', '67108864', '0', '10']);
  expect(joinFiles(group)).toEqual([file('cgroup.procs')]);
});

test('only a kill counts as out of memory, and a kernel may lack the peak', () => {
  mkdirSync(file(''), { recursive: true });
  writeFileSync(file('cpu.stat'), 'usage_usec 2500000\nuser_usec 1\n');
  writeFileSync(file('memory.events'), 'max 9\noom 1\noom_kill 0\noom_group_kill 0\n');
  expect(readCgroup(group)).toEqual({ outOfMemory: false, cpuMs: 2500 });
  writeFileSync(file('memory.events'), 'max 9\noom 1\noom_kill 2\n');
  writeFileSync(file('memory.peak'), '4096\n');
  expect(readCgroup(group)).toEqual({ outOfMemory: true, cpuMs: 2500, peakMemoryBytes: 4096 });
});
