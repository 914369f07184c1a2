import { rmSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { limitsWithin } from '../../dist/sandboxes/process-spec.js';
import { SandboxProvider } from '../../dist/sandboxes/provider.js';
import { SandboxHost } from '../../dist/sandboxes/sandbox-host.js';
import { whyStopped } from '../../dist/sandboxes/state/stop-reason.js';
import { temporaryFolder } from '../support/processes.js';

/** A driver that keeps no files, as one for another machine would. */
function driverInMemory(overrides = {}) {
  const states = new Map();
  return {
    name: 'memory',
    manifest: async () => undefined,
    create: async () => ({ provider: 'memory' }),
    remove: async () => {},
    processNames: async () => [],
    processState: async (_, name) => states.get(name) ?? 'unused',
    async fence(_, name) {
      if (!states.has(name)) states.set(name, 'fenced');
      return states.get(name) === 'fenced';
    },
    ...overrides,
  };
}

test('a sandbox is removed only after a launch in progress has stopped creating things', async () => {
  const calls = [];
  let finishLaunch;
  const driver = driverInMemory({
    async launch() {
      await new Promise((resolve) => {
        finishLaunch = resolve;
      });
      calls.push('launched');
    },
    remove: async (id) => void calls.push(`removed ${id}`),
  });
  const provider = new SandboxProvider(driver);
  const starting = provider.start('box', 'late', {});
  await nextTurn();
  const destroying = provider.destroy('box');
  await nextTurn();
  expect(await driver.processState('box', 'late')).toBe('fenced');
  finishLaunch();
  await Promise.all([starting, destroying]);
  expect(calls.slice(-2)).toEqual(['launched', 'removed box']);
});

test('a launch that fails at once fails its start, and does not hold up a destroy', async () => {
  const provider = new SandboxProvider(
    driverInMemory({ launch: () => Promise.reject(new Error('no room')) }),
  );
  await expect(provider.start('box', 'one', {})).rejects.toThrow('no room');
  await provider.destroy('box');
});

test('a later worker knows that a provider has sandboxes, even if its driver keeps no files', async () => {
  const stateFolder = temporaryFolder('host');
  onTestFinished(() => rmSync(stateFolder, { recursive: true }));
  const open = () => new SandboxHost({ stateFolder, drivers: { memory: async () => driverInMemory() } });
  const provider = await open().provider('memory');
  expect(await open().providersInUse()).toEqual([]);
  await provider.create('box', {});
  expect((await open().providersInUse()).map(({ name }) => name)).toEqual(['memory']);
});

test.each([
  ['a cancel that killed it', { exitCode: 137 }, 'cancelled', 'cancelled'],
  ['a cancel that came after its end', { exitCode: 0 }, 'cancelled', undefined],
  ['a timeout that came after its end', { exitCode: 1 }, 'timeout', undefined],
  ['a cancel while out of memory', { exitCode: 137, stoppedFor: 'out_of_memory' }, 'cancelled', 'cancelled'],
  [
    'a timeout while out of memory',
    { exitCode: 137, stoppedFor: 'out_of_memory' },
    'timeout',
    'out_of_memory',
  ],
  ['a full disk, even after a clean exit', { exitCode: 0 }, 'disk_full', 'disk_full'],
])("a process's stop reason after %s", (_, end, requested, reason) => {
  expect(whyStopped(end, requested)).toBe(reason);
});

test("a process's limits never exceed its sandbox's, and pinned cores are whole", () => {
  const limits = {
    cpu: { value: 4, enforcedBy: 'affinity' },
    memoryMb: { value: 512, enforcedBy: 'watchdog' },
    pids: { value: 100, enforcedBy: 'rlimit' },
  };
  expect(limitsWithin({ limits }, { cpu: 1.5, memoryMb: 1024, pids: 10 })).toMatchObject({
    cpu: { value: 2 },
    memoryMb: { value: 512 },
    pids: { value: 10 },
  });
  expect(limitsWithin({ limits }, undefined)).toEqual(limits);
});
