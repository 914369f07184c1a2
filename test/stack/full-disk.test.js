import { chownSync, existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, inject, test } from 'vitest';
import { Holder } from '../../dist/activities/sandboxes/bubblewrap/holder.js';
import { POD_ROOT } from '../../dist/activities/sandboxes/bubblewrap/root-view.js';
import { dockerObstacle, dockerSettings } from '../support/docker-engine.js';
import { background, toProcess, useEnvironments } from '../support/environments.js';
import { eventually, mustRun, processesWith, uniqueSeconds } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { SmallDisk, smallDiskObstacle } from '../support/small-disk.js';
import { shell } from '../support/stack.js';

const RESERVE_MB = 64;

/** A stack whose home is a small filesystem. */
function useSmallStack(options = () => ({})) {
  const stack = useStack(() => {
    const { sandbox, asNobody } = options();
    return { diskMb: 640, asNobody, config: { sandbox: { reserveDiskMb: RESERVE_MB, ...sandbox } } };
  });
  const create = useEnvironments(stack);
  afterEach(() => stack().disk.free());
  return { stack, create };
}

/** Starts a command that goes on once `letGo` is called, which needs neither the disk nor the stack. */
async function beginHeld(stack, command, more) {
  const seconds = uniqueSeconds();
  const operationId = await stack.begin(`exec 2>/dev/null; echo begun; sleep ${seconds}; ${command}`, more);
  const sleeper = await eventually('its sleep', () => processesWith(`sleep\0${seconds}`)[0]);
  return { operationId, letGo: () => process.kill(sleeper) };
}

function testLostOutput(stack) {
  test('a command whose output finds no room fails, and says why', async () => {
    const mark = uniqueSeconds();
    const command = `trap '' PIPE; sh -c 'echo held; sleep ${mark}; head -c 100000 /dev/zero; exit 0'`;
    const operationId = await stack().begin(command);
    const sleeper = await eventually('its sleep', () => processesWith(`sleep\0${mark}`)[0]);
    stack().disk.fill();
    process.kill(sleeper);
    await eventually('the command to end', () => processesWith(mark).length === 0);
    stack().disk.free();
    expect(await stack().final(operationId)).toMatchObject({
      status: 'failed',
      effect: 'partial',
      error: { code: 'host_disk_full' },
    });
    expect((await stack().execute(shell('echo again'))).result.stdout.text).toBe('again\n');
  });
}

function testStopping({ stack, create }, provider = 'bubblewrap') {
  test('with no byte free and no ballast, a cancel and a discard still end what runs', async () => {
    await (await create()).change('destroy', {}, { discard: true });
    const live = join(stack().home, 'sandboxes', provider, 'live');
    await eventually('earlier sandboxes to go', () => readdirSync(live).length === 0);
    const { uid, gid } = statSync(live);
    // The sandboxes get a disk apart from the ledger's, as on a machine that is only a host.
    const disk = SmallDisk.mount(live, 100);
    try {
      chownSync(live, uid, gid);
      const env = await create();
      const seconds = uniqueSeconds();
      await env.execute(background(`sleep ${seconds}`));
      const { operationId } = await beginHeld(stack(), 'true', env.within({}));
      disk.fill();
      await stack().client.cancel(operationId);
      expect((await stack().final(operationId)).error.code).toBe('cancelled');
      disk.fill();
      expect((await env.change('destroy', {}, { discard: true })).status).toBe('completed');
      expect(processesWith(`sleep\0${seconds}`)).toEqual([]);
    } finally {
      disk.free();
      disk.unmount();
    }
  });
}

describeUnless(smallDiskObstacle, "the host's disk", () => {
  describe('under sandboxes that have a filesystem of their own', () => {
    const { stack, create } = useSmallStack();
    const random = (megabytes, file) => `head -c ${megabytes}M /dev/urandom > ${file}`;
    testLostOutput(stack);
    testStopping({ stack, create });

    test('below the reserve, new work is refused and what frees space runs', async () => {
      const [paused, saved, discarded] = [await create(), await create(), await create()];
      await stack().execute(shell('echo v > v/f', { environment: { volumes: { old: 'v' } } }));
      const running = await stack().begin('echo begun; sleep 100');
      stack().disk.fill(RESERVE_MB / 2);
      expect((await stack().execute(shell('true'))).error.code).toBe('host_disk_low');
      for (const args of [
        ['env', 'pause', paused.id],
        ['env', 'destroy', saved.id],
        ['env', 'destroy', discarded.id, '--discard'],
        ['cancel', running],
        ['volume', 'rm', 'old'],
        ['sweep'],
      ])
        expect(await stack().cli(args), args.join(' ')).toMatchObject({ code: 0 });
      expect(await stack().client.listEnvironments()).toMatchObject([
        { environmentId: paused.id, state: 'paused' },
      ]);
      expect((await paused.change('destroy')).status).toBe('completed');
    });

    test('with no byte free, an environment can still be discarded', async () => {
      const env = await create();
      await env.sh(random(100, 'big'));
      await eventually('the ballast', () => existsSync(join(stack().home, 'sandboxes/ballast')));
      stack().disk.fill();
      expect(await stack().cli(['env', 'destroy', env.id, '--discard'])).toMatchObject({ code: 0 });
      await eventually('its space', () => stack().disk.freeMb > 90);
      expect((await stack().execute(shell('true'))).status).toBe('completed');
    });

    test("a finished command's files survive, and a pause that has no room loses nothing", async () => {
      const env = await create();
      const hash = await env.sh(`${random(40, 'f')}; sha256sum f`);
      stack().disk.fill();
      // What the kernel would do by itself within half a minute.
      await syncSandboxes(stack());
      expect((await env.change('pause')).error).toMatchObject({
        code: 'snapshot_failed',
        message: expect.stringContaining("host's disk has no room"),
      });
      stack().disk.free();
      expect(await env.sh('touch more && sha256sum f')).toBe(hash);
      expect((await env.change('pause')).status).toBe('completed');
      await env.change('resume');
      expect(await env.sh('sha256sum f')).toBe(hash);
    });

    test('writes that arrived before something else filled the disk are not taken for lost', async () => {
      const env = await create();
      const seconds = uniqueSeconds();
      const command = `${random(2, 'f')}; sync -f .; echo begun; sleep ${seconds}; true`;
      const operationId = await stack().begin(`exec 2>/dev/null; ${command}`, env.within({}));
      const sleeper = await eventually('its sleep', () => processesWith(`sleep\0${seconds}`)[0]);
      // The worker looks for room twice a second.
      await sleep(2000);
      stack().disk.fill(1);
      process.kill(sleeper);
      await eventually('the command to end', () => processesWith(seconds).length === 0);
      await sleep(1000);
      stack().disk.free();
      expect((await stack().final(operationId)).status).toBe('completed');
      expect(await env.sh('wc -c < f')).toBe('2097152\n');
    });

    test("an image is usable where the kernel does not show ext4's counters", async () => {
      await create();
      const live = join(stack().home, 'sandboxes/bubblewrap/live');
      const folder = join(
        live,
        readdirSync(live).find((name) => new Holder(join(live, name)).pid()),
      );
      const module = new URL('../../dist/activities/sandboxes/bubblewrap/disk-image.js', import.meta.url);
      const script = `const image = new (await import('${module}')).DiskImage('${folder}');
        console.log(image.usage() !== undefined, image.countsLostWrites(), image.hasLostWrites())`;
      const hidden = [
        'unshare',
        '--mount',
        'sh',
        '-c',
        'mount -t tmpfs none /sys/fs/ext4 && exec "$@"',
        'sh',
      ];
      const printed = await mustRun([...hidden, process.execPath, '--input-type=module', '-e', script]);
      expect(printed.trim()).toBe('true false false');
    });

    test('a command whose writes find no room fails, and its environment goes back to its last snapshot', async () => {
      const env = await create({ volumes: { kept: 'v' } });
      await env.sh('echo good > f; echo good > v/f');
      const { snapshot } = (await env.change('pause')).result;
      await env.change('resume');
      await env.sh('echo unsaved > later; echo later > v/f');
      const writer = await beginHeld(stack(), random(60, 'big'), env.within({}));
      stack().disk.fill(10);
      writer.letGo();
      await eventually('the disk to fill', () => stack().disk.freeMb < 1);
      await syncSandboxes(stack()).catch(() => {});
      stack().disk.free();
      expect(await stack().final(writer.operationId)).toMatchObject({
        status: 'failed',
        effect: 'partial',
        error: { code: 'host_disk_full' },
      });
      const view = await env.until('destroyed');
      expect(view).toMatchObject({ endedFor: 'lost', snapshot });
      const [remains] = /artifact:\/\/\w+\/\w+/.exec(view.problem);
      const salvaged = await stack().execute(
        shell('cat later', { environment: { workspace: { snapshot: remains } } }),
      );
      expect(salvaged.result.stdout.text).toBe('unsaved\n');
      await env.change('resume');
      expect(await env.sh('cat f v/f; ls')).toBe('good\ngood\nf\nv\n');
      expect((await env.view()).problem).toBeUndefined();
    });

    test('an environment whose background process lost writes does not stay ready', async () => {
      const env = await create();
      const [seconds, after] = [uniqueSeconds(), uniqueSeconds()];
      await env.execute(
        background(`exec 2>/dev/null; sleep ${seconds}; ${random(20, 'f')}; sync f; sleep ${after}`),
      );
      const sleeper = await eventually('its sleep', () => processesWith(`sleep\0${seconds}`)[0]);
      stack().disk.fill();
      process.kill(sleeper);
      await eventually('its writes', () => processesWith(`sleep\0${after}`).length > 0);
      stack().disk.free();
      stack().disk.fill(RESERVE_MB - 8);
      const view = await env.until('destroyed');
      expect([view.endedFor, view.snapshot]).toEqual(['lost', undefined]);
    });

    test('a sandbox that lost writes gives no artifact, volume or template', async () => {
      const [seconds, after] = [uniqueSeconds(), uniqueSeconds()];
      const command = `set +e; exec 2>/dev/null; mkdir -p v; sleep ${seconds}; ${random(20, 'v/f')}; sync v/f; sleep ${after}; true`;
      const sleepers = (time) =>
        eventually('both to sleep', () => {
          const found = processesWith(`sleep\0${time}`);
          return found.length === 2 && found;
        });
      const ended = Promise.all([
        stack().execute(shell(command, { artifacts: ['v/f'], environment: { volumes: { fresh: 'v' } } })),
        stack().execute({
          actionType: 'template',
          actionPayload: { name: 'broken', setup: [command] },
        }),
      ]);
      const first = await sleepers(seconds);
      stack().disk.fill();
      for (const pid of first) process.kill(pid);
      const second = await sleepers(after);
      stack().disk.free();
      for (const pid of second) process.kill(pid);
      const [action, template] = await ended;
      expect(action).toMatchObject({ status: 'failed', error: { code: 'host_disk_full' }, artifacts: [] });
      expect(template).toMatchObject({ status: 'failed', error: { code: 'host_disk_full' } });
      expect(await stack().client.listTemplates()).toEqual([]);
      const volumes = await stack().client.listVolumes();
      expect(volumes.find(({ name }) => name === 'fresh').snapshot).toBeUndefined();
    });
  });

  describe("under an ordinary user's sandboxes", () => {
    const { stack, create } = useSmallStack(() => ({ asNobody: true }));
    testLostOutput(stack);

    test('a process that is filling the disk is stopped, and an idle one in another sandbox is not', async () => {
      const [writing, idle] = [await create(), await create()];
      const seconds = uniqueSeconds();
      await idle.execute(background(`sleep ${seconds}`));
      stack().disk.fill(150);
      const loop = 'while :; do head -c 20M /dev/zero >> app.log; sleep 0.1; done 2>/dev/null';
      const mark = uniqueSeconds();
      const { operationId } = await writing.execute(background(`sleep ${mark}; ${loop}`));
      process.kill(await eventually('its sleep', () => processesWith(`sleep\0${mark}`)[0]));
      await eventually('the disk to run low', () => stack().disk.freeMb < 32);
      await eventually('the writer to be stopped', () => processesWith(mark).length === 0);
      // Longer than the watchdog waits between two measurements.
      await sleep(3000);
      expect(processesWith(`sleep\0${seconds}`)).not.toEqual([]);
      stack().disk.free();
      expect(
        JSON.stringify(await writing.execute(toProcess(operationId, 'read', { waitMs: 30_000 }))),
      ).toContain('host_disk_full');
    });

    test('a write that finds no room fails at once, and the environment stays usable', async () => {
      const env = await create();
      const after = uniqueSeconds();
      const command = `head -c 1M /dev/zero > f; code=$?; sleep ${after}; exit $code`;
      const writer = await beginHeld(stack(), command, env.within({}));
      stack().disk.fill();
      writer.letGo();
      const sleeper = await eventually('its write', () => processesWith(`sleep\0${after}`)[0]);
      stack().disk.free();
      process.kill(sleeper);
      expect((await stack().final(writer.operationId)).error.code).toBe('exit_nonzero');
      expect(await env.sh('echo fine > f; cat f')).toBe('fine\n');
    });
  });

  describeUnless(dockerObstacle(), 'under Docker', () => {
    const small = useSmallStack(() => ({ sandbox: dockerSettings(inject('dockerSocket')) }));
    testLostOutput(small.stack);
    testStopping(small, 'docker');
  });
});

/** Makes the kernel write out what the sandboxes' own filesystems hold in memory. */
async function syncSandboxes(stack) {
  for (const sandbox of stack.sandboxes()) {
    const pid = new Holder(join(stack.home, 'sandboxes/bubblewrap/live', sandbox)).pid();
    if (pid) await mustRun(['sync', '-f', `/proc/${pid}/root${POD_ROOT}/tmp`]);
  }
}
