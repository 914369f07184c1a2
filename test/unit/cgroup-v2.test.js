// A host has one cgroup version, so version 2 is checked here against files laid out as the kernel's are.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { budgetSchema } from '../../dist/request/environment.js';
import { weakerLimits } from '../../dist/sandboxes/bubblewrap/host.js';
import { cgroupFor, planLimits } from '../../dist/sandboxes/bubblewrap/limit-plan.js';
import {
  childCgroup,
  createCgroup,
  findCgroupParent,
  joinFiles,
  readCgroup,
} from '../../dist/sandboxes/cgroups.js';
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

test("the supervisor's copy of the counters serves once the group is gone", () => {
  const gone = childCgroup(group, 'removed');
  expect(readCgroup(gone, 'oom 1\noom_kill 1\nusage_usec 7000\nnr_periods 3\n8192\n')).toEqual({
    outOfMemory: true,
    cpuMs: 7,
    peakMemoryBytes: 8192,
  });
});

const budget = budgetSchema.parse({});
const hostWith = (cgroups) => ({ cgroups, cores: [0], canMountImages: true });

test.each([
  ['cpu', { cpu: 'affinity', memoryMb: 'cgroup-v2', pids: 'cgroup-v2' }, ['memory.max', 'pids.max']],
  ['memory', { cpu: 'cgroup-v2', memoryMb: 'watchdog', pids: 'cgroup-v2' }, ['cpu.max', 'pids.max']],
  ['pids', { cpu: 'cgroup-v2', memoryMb: 'cgroup-v2', pids: 'rlimit' }, ['cpu.max', 'memory.max']],
])('a host without the %s controller keeps the other two', (missing, means, files) => {
  const whole = { version: 2, cpu: root, memory: root, pids: root, cpuacct: root };
  const host = hostWith({ ...whole, [missing]: undefined });
  const limits = planLimits(host, budget, 1);
  for (const [name, enforcedBy] of Object.entries(means)) expect(limits[name].enforcedBy).toBe(enforcedBy);
  createCgroup(cgroupFor(host, limits, missing), budget);
  expect(readdirSync(join(root, missing)).sort()).toEqual(files);
  expect(weakerLimits(host)[0].message).toContain(`no ${missing} controller`);

  // A sandbox that was promised the controller does not run without it.
  expect(() => cgroupFor(host, planLimits(hostWith(whole), budget, 1), 'later')).toThrow(`(${missing})`);
});

test('a group that was not made for Writ is left as it is', () => {
  const [proc, session] = ['proc', 'session-1.scope'].map((name) => join(root, name));
  for (const folder of [proc, session]) mkdirSync(folder);
  writeFileSync(join(proc, 'mountinfo'), `1 0 0:1 / ${root} rw - cgroup2 cgroup2 rw\n`);
  writeFileSync(join(proc, 'cgroup'), '0::/session-1.scope\n');
  writeFileSync(join(session, 'cgroup.type'), 'domain\n');
  expect(findCgroupParent(proc)).toBeUndefined();
  expect(readdirSync(session)).toEqual(['cgroup.type']);
});
