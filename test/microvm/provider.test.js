import { readdirSync, readFileSync, readlinkSync, rmSync, symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { kvmProblem } from '../../dist/sandboxes/microvm/inspect-host.js';
import { useEnvironments } from '../support/environments.js';
import { IMAGE_FOLDER, microvmSettings, processesOfVm } from '../support/microvm.js';
import { temporaryFolder } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';

/** The guest writes this file as it boots. */
const BOOT_TIME = 'stat -c %y /etc/hostname';

// A folder of this file's own, since a test damages its booted template.
const folder = temporaryFolder('microvm');
for (const name of readdirSync(IMAGE_FOLDER).filter((one) => /^(names|sha256-.*)$/.test(one)))
  symlinkSync(join(IMAGE_FOLDER, name), join(folder, name));
afterAll(() => rmSync(folder, { recursive: true }));

describe('with the provider left to Writ', () => {
  const stack = useStack(() => ({
    config: { sandbox: { ...microvmSettings({ folder }), provider: 'auto' } },
  }));
  const create = useEnvironments(stack);
  const inVm = (command, more) => shell(command, { environment: { isolation: 'vm' }, ...more });
  const recordOf = ({ operationId }) => stack().client.record(operationId);
  const vmOf = async (operationId) => processesOfVm((await recordOf({ operationId })).placement.sandboxId);

  test('isolation: vm gives another kernel, root, and no device but disks and the port', async () => {
    const observation = await stack().execute(
      inVm('uname -r; id -u; sudo id -u; ls /sys/class/net; cat /sys/bus/virtio/devices/*/device | sort'),
    );
    const { manifest } = await recordOf(observation);
    const [DISK, CONSOLE] = ['0x0002', '0x0003'];
    expect(observation.result.stdout.text.trim().split('\n')).toEqual([
      ...[manifest.kernel, '1000', '0', 'lo'],
      ...[DISK, DISK, DISK, DISK, CONSOLE],
    ]);
    expect(manifest.kernel).not.toBe(readFileSync('/proc/sys/kernel/osrelease', 'utf8').trim());
    expect(manifest).toMatchObject({
      provider: 'microvm',
      isolation: 'vm',
      image: { digest: expect.stringMatching(/^sha256:[0-9a-f]{64}$/) },
    });
    expect((await recordOf(await stack().execute(shell('true')))).manifest.provider).toBe('bubblewrap');
  });

  test('`writ run --isolation vm` runs in a VM', async () => {
    const run = await stack().cli(['run', '--isolation', 'vm', '--', 'sudo id -u']);
    expect(run).toMatchObject({ code: 0, stdout: '0\n' });
  });

  test('sandboxes start from one boot, and each has its own random bytes, session key and time', async () => {
    const look = `${BOOT_TIME}; od -An -N16 -tx8 /dev/urandom; date +%s%3N`;
    const seen = [];
    for (let count = 0; count < 2; count++) {
      const before = Date.now();
      const env = await create({ isolation: 'vm' });
      const [bootTime, random, time] = (await env.sh(look)).split('\n');
      expect(Number(time)).toBeGreaterThan(before);
      expect(Number(time)).toBeLessThan(Date.now() + 1000);
      seen.push({ bootTime, random });
    }
    expect(seen[1].bootTime).toBe(seen[0].bootTime);
    expect(seen[1].random).not.toBe(seen[0].random);
    const live = join(stack().home, 'sandboxes/microvm/live');
    const keys = [
      ...readdirSync(live).map((id) => join(live, id, 'agent.json')),
      ...readdirSync(join(folder, 'booted')).map((name) => join(folder, 'booted', name, 'template.json')),
    ].map((file) => JSON.parse(readFileSync(file, 'utf8')).key);
    expect([keys.length >= 3, new Set(keys).size]).toEqual([true, keys.length]);
  });

  test('QEMU is unprivileged, filtered and confined, and outlives the worker', async () => {
    const id = await stack().begin('echo go; sleep 15; echo done', { environment: { isolation: 'vm' } });
    const qemu = (await vmOf(id)).at(-1);
    const read = (file) => readFileSync(`/proc/${qemu}/${file}`, 'utf8');
    expect(read('comm')).toMatch(/^qemu/);
    for (const line of [/^Uid:(\t[1-9]\d*){4}$/m, /^CapEff:\t0+$/m, /^NoNewPrivs:\t1$/m, /^Seccomp:\t2$/m])
      expect(read('status')).toMatch(line);
    for (const name of ['net', 'pid', 'mnt', 'ipc'])
      expect(readlinkSync(`/proc/${qemu}/ns/${name}`)).not.toBe(readlinkSync(`/proc/self/ns/${name}`));
    const { limits } = (await recordOf({ operationId: id })).manifest;
    expect(read('cgroup').includes('writ-vm-')).toBe(limits.cpu.enforcedBy.startsWith('cgroup'));
    const writable = read('mounts')
      .split('\n')
      .map((line) => line.split(' '))
      .filter(([, path, , options]) => options?.startsWith('rw') && !path.startsWith('/dev/'));
    expect(writable.map(([, path]) => path).sort()).toEqual(
      ['agent.in', 'agent.out', 'control.in', 'control.out', 'disk', 'scratch'].map((name) => `/vm/${name}`),
    );

    await stack().crash('worker');
    expect(await stack().client.wait(id)).toMatchObject({
      status: 'completed',
      result: { stdout: { text: 'go\ndone\n' } },
    });
    await stack().released(id);
    expect(await vmOf(id)).toEqual([]);
  });

  test('when QEMU is killed, the running action is lost and the files of finished ones are kept', async () => {
    const env = await create({ isolation: 'vm' });
    await env.sh('echo kept > f');
    const id = await stack().begin('echo go; sleep 600', env.within({}));
    process.kill((await vmOf(id)).at(-1), 'SIGKILL');
    expect(await stack().client.wait(id)).toMatchObject({
      status: 'unknown',
      error: { code: 'sandbox_lost' },
    });
    expect(await env.sh('cat f')).toBe('kept\n');
  });

  test('a damaged template is replaced by a new boot', async () => {
    const bootTime = async () => (await stack().execute(inVm(BOOT_TIME))).result.stdout.text;
    const before = await bootTime();
    for (const name of readdirSync(join(folder, 'booted')))
      truncateSync(join(folder, 'booted', name, 'memory'), 1_000_000);
    const after = await bootTime();
    expect([after === before, await bootTime()]).toEqual([false, after]);
  });

  test('an image that was never built is refused with the way to build it', async () => {
    const { error, effect } = await stack().execute(
      shell('true', { environment: { isolation: 'vm', imageRef: 'absent' } }),
    );
    expect([error.code, effect]).toEqual(['provision_failed', 'none']);
    expect(error.message).toContain('writ image build');
  });
});

test('a machine without KVM is told so', () => {
  expect(kvmProblem(join(folder, 'kvm'))).toMatchObject({
    severity: 'blocker',
    message: expect.stringContaining('needs KVM'),
  });
});
