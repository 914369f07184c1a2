import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { budgetSchema } from '../dist/request/environment.js';
import { AgentConnection } from '../dist/sandboxes/agent/connection.js';
import { variablesFor } from '../dist/sandboxes/agent/variables.js';
import { bootSettings } from '../dist/sandboxes/microvm/boot-settings.js';
import { BootedTemplates } from '../dist/sandboxes/microvm/booted-templates.js';
import { copyDisks, formatDisk, formatScratch } from '../dist/sandboxes/microvm/disks.js';
import { openFifoPair } from '../dist/sandboxes/microvm/fifo.js';
import { findImage } from '../dist/sandboxes/microvm/images/store.js';
import { inspectHost } from '../dist/sandboxes/microvm/inspect-host.js';
import { FIFOS } from '../dist/sandboxes/microvm/jail.js';
import { hardwareFor, memoryFileIn } from '../dist/sandboxes/microvm/machine.js';
import { limitsOf } from '../dist/sandboxes/microvm/manifest.js';
import { warmUp } from '../dist/sandboxes/microvm/warm-up.js';
import { IMAGE_FOLDER, microvmSettings } from '../test/support/microvm.js';
import { mustRun, temporaryFolder } from '../test/support/processes.js';
import { shell } from '../test/support/stack.js';
import { byTurns, median, must, ratio, timed, timeOf } from './measure.js';

/**
 * Runs QEMU by itself, with no jail, cgroup, ledger or workflow, and with its disks made beforehand. Returns how long it
 * took until the agent answered, and until the guest had run an empty command.
 */
async function bareQemu({ hypervisor, machine, files, limits, image }, { saved, key }, { isRestore }) {
  const folder = temporaryFolder('qemu');
  const at = (name) => join(folder, name);
  await mustRun(['mkfifo', ...FIFOS.map(at)]);
  if (isRestore) await copyDisks(saved, folder);
  else await Promise.all([formatDisk(folder, machine.diskMb), formatScratch(folder, machine.scratchMb)]);
  const paths = {
    ...files,
    disk: at('disk'),
    scratch: at('scratch'),
    agent: at('agent'),
    control: at('control'),
  };
  const [program, ...args] = hypervisor.command(machine, paths, { isRestore });
  const memory = openSync(memoryFileIn(saved), 'r');

  const began = performance.now();
  const qemu = spawn(program, args, { stdio: ['ignore', 'ignore', 'inherit', 'ignore', memory] });
  const port = openFifoPair(paths.agent);
  try {
    if (!isRestore)
      port.write(
        `${bootSettings(limits, { ...image.env, ...variablesFor(key, limits, { isVm: true }) }, [])}\n`,
      );
    const agent = await AgentConnection.open(port, key, 120_000, () => {});
    const answeredMs = performance.now() - began;
    await warmUp(agent, limits);
    return { answeredMs, ranMs: performance.now() - began };
  } finally {
    port.destroy();
    qemu.kill('SIGKILL');
    await once(qemu, 'close');
    closeSync(memory);
    rmSync(folder, { recursive: true });
  }
}

/** The sandbox has started when the operation's record shows the step `execute`. */
async function freshSandbox(stack) {
  const operationId = randomUUID();
  const ranMs = await timeOf(stack, shell('true', { operationId }));
  const { timeline } = await stack.client.record(operationId);
  const at = (name) => Date.parse(timeline.find(({ phase }) => phase === name).at);
  return { ranMs, answeredMs: at('execute') - at('admit') };
}

export async function microvm({ startStack, peers }) {
  // A folder of its own, so that its only template and runtime disk are the ones that the stack uses.
  const folder = temporaryFolder('microvm');
  for (const name of readdirSync(IMAGE_FOLDER).filter((one) => /^(names|sha256-.*)$/.test(one)))
    symlinkSync(join(IMAGE_FOLDER, name), join(folder, name));
  try {
    const stack = await startStack({ sandbox: microvmSettings({ folder }) });
    await must(stack, shell('true'));
    const host = await inspectHost({ accel: 'tcg', folder, image: 'default' });
    const image = findImage(folder, 'default');
    const limits = limitsOf(host, budgetSchema.parse({}), 4096);
    const only = (name) => readdirSync(join(folder, name))[0];
    const { kernel, initramfs, root } = image;
    const vm = {
      hypervisor: host.hypervisor,
      machine: { accel: 'tcg', ...hardwareFor(limits) },
      files: { kernel, initramfs, root, runtime: join(folder, 'runtimes', only('runtimes')) },
      limits,
      image,
    };
    const template = new BootedTemplates(join(folder, 'booted')).find(only('booted'));
    const times = await byTurns(
      {
        writ: () => freshSandbox(stack),
        cold: () => bareQemu(vm, template, { isRestore: false }),
        restore: () => bareQemu(vm, template, { isRestore: true }),
        floor: () => timed(peers.floor),
      },
      { rounds: 7, warmUps: 1 },
    );
    const rows = (work, figure) => {
      const [writ, cold, restore] = ['writ', 'cold', 'restore'].map((name) =>
        median(times[name].map((one) => one[figure])),
      );
      return [
        ratio(`In a microVM: ${work}, against a cold boot`, writ, cold, 'ms', { atMost: 0.5 }),
        ratio(
          `In a microVM: ${work}, against bare QEMU's restore and the floor`,
          writ,
          restore + median(times.floor),
          'ms',
          { atMost: 1.5 },
        ),
      ];
    };
    return [...rows('a start', 'answeredMs'), ...rows('a start and a command', 'ranMs')];
  } finally {
    rmSync(folder, { recursive: true });
  }
}
