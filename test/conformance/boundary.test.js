import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { codingDefaultsIn } from '../../dist/sandboxes/coding-defaults.js';
import { processesOfVm } from '../support/microvm.js';
import { overTcp } from '../support/network/transparent.js';
import { processesWith, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { files, shell, workspace } from '../support/stack.js';
import { workloadsWith } from '../support/workloads.js';

/** A guest counts the time for which the host held it back as its own, so this measures QEMU on the host. */
async function recordWithUsageOfVm(stack, more) {
  const id = await stack.begin('echo go; for n in 1 2 3; do while :; do :; done & done; wait', more);
  const record = await stack.client.record(id);
  const qemu = processesOfVm(record.placement.sandboxId).at(-1);
  const sample = () => {
    const [userTicks, systemTicks] = readFileSync(`/proc/${qemu}/stat`, 'utf8')
      .split(') ')[1]
      .split(' ')
      .slice(11);
    return { cpuMs: 10 * (Number(userTicks) + Number(systemTicks)), wallMs: performance.now() };
  };
  const before = sample();
  await sleep(3000);
  const after = sample();
  await stack.client.cancel(id, '2m');
  return { ...record, usage: { cpuMs: after.cpuMs - before.cpuMs, wallMs: after.wallMs - before.wallMs } };
}

onEveryProvider(
  (stack, setup) => {
    const isPod = setup === 'kubernetes';
    const isVm = setup === 'microvm';
    const outputOf = async (command, more) =>
      (await stack().execute(shell(command, more))).result.stdout.text;

    test("a host file cannot be read by any way in, nor can Writ's own state", async () => {
      const canary = join(stack().folder, 'canary');
      writeFileSync(canary, 'canary-text', { mode: 0o644 });
      const paths = [
        canary,
        `/proc/1/root${canary}`,
        `../..${canary}`,
        join(stack().home, 'installation.json'),
        '/etc/shadow',
      ];
      expect(await outputOf(`for path in ${paths.join(' ')}; do cat $path || echo no; done`)).toBe(
        'no\n'.repeat(paths.length),
      );
      expect((await stack().execute(files({ op: 'read', path: canary }))).result).toEqual({ exists: false });
    });

    test('no home, socket or process of the host is in view', async () => {
      const look =
        'ls -A /root /home/* /run /var/run /mnt /opt 2>/dev/null | grep -v -e : -e ^$; echo /proc/[0-9]*';
      expect(await outputOf(look)).toMatch(/^\/proc\/1 \/proc\/\d+\n$/);
    });

    test("the environment holds nothing of the host's", async () => {
      const text = await outputOf('tr "\\0" "\\n" < /proc/1/environ; env');
      const names = new Set(
        text
          .trim()
          .split('\n')
          .map((line) => line.split('=')[0]),
      );
      for (const own of ['HOME', 'PATH', 'USER', 'LANG', 'PWD', 'SHLVL', '_', 'HOSTNAME']) names.delete(own);
      for (const own of [...Object.keys(codingDefaultsIn('').variables), 'JAVA_TOOL_OPTIONS'])
        names.delete(own);
      expect([...names]).toEqual([]);
    });

    test('only the workspace, the home and the temporary folders can be written', async () => {
      const folders = '/ /bin /etc /usr /dev /.writ /proc/sys/kernel /workspace $HOME /tmp /dev/shm';
      const written = await outputOf(
        `for folder in ${folders}; do touch $folder/x 2>/dev/null && echo $folder; done`,
      );
      expect(written).toBe('/workspace\n/home/writ\n/tmp\n/dev/shm\n');
    });

    test("there is no network: the host's loopback is not the sandbox's", async () => {
      let connections = 0;
      const server = createServer((socket) => {
        connections++;
        socket.destroy();
      }).listen(0, '127.0.0.1');
      await once(server, 'listening');
      const command = `${overTcp(`127.0.0.1/${server.address().port}`, 'echo >&3')} 2>/dev/null || echo refused; tail -n +2 /proc/net/route | wc -l`;
      // A pod has routes, which its NetworkPolicy closes: see test/kubernetes/isolation.test.js.
      expect(await outputOf(command)).toMatch(isPod ? /^refused\n/ : /^refused\n0\n$/);
      server.close();
      expect(connections).toBe(0);
    });

    test('as the host sees it, a workload is not root, has no capabilities and is under seccomp', async () => {
      const seconds = uniqueSeconds();
      const id = await stack().begin(`sleep ${seconds} & sleep 0.2; echo go; wait`);
      const { sandboxId } = (await stack().client.record(id)).placement;
      const pid = isVm ? processesOfVm(sandboxId).at(-1) : processesWith(seconds)[0];
      const status = readFileSync(`/proc/${pid}/status`, 'utf8');
      await stack().client.cancel(id);
      expect(status).toMatch(/^Uid:(\t[1-9]\d*){4}$/m);
      expect(status).toMatch(/^Gid:(\t[1-9]\d*){4}$/m);
      for (const set of ['CapPrm', 'CapEff', 'CapBnd'])
        expect(status).toMatch(new RegExp(`^${set}:\t0+$`, 'm'));
      expect(status).toMatch(/^NoNewPrivs:\t1$/m);
      expect(status).toMatch(/^Seccomp:\t2$/m);
    });

    // A VM's kernel is not the host's, so it need not be guarded.
    if (!isVm)
      test('a workload cannot make a user namespace', async () => {
        const { result } = await stack().execute(shell('unshare -U true'));
        expect(result).toMatchObject({
          exitCode: 1,
          stderr: { text: expect.stringContaining('not permitted') },
        });
      });

    test('one sandbox cannot see another', async () => {
      const id = await stack().begin(
        'for folder in . ~ /tmp /dev/shm; do touch $folder/mine; done; echo go; sleep 120',
      );
      expect(await outputOf('find . ~ /tmp /dev/shm -name mine')).toBe('');
      await stack().client.cancel(id);
    });

    test('a fork storm, a memory hog and a disk filler each fail alone', async () => {
      const neighbour = await stack().begin(
        'echo go; for n in $(seq 70); do sleep 0.1; done; echo fine | tee f',
      );
      const seconds = uniqueSeconds();
      const storm = `let started = 0;
        for (let n = 0; n < 300; n++) if (require('child_process').spawn('sleep', ['${seconds}'], { stdio: 'ignore' }).on('error', () => {}).pid) started++;
        console.log(started); if (started < 300) process.exit(1);`;
      const [forks, memory, disk] = await Promise.all([
        stack().execute(
          shell('node storm.js', { ...workspace({ 'storm.js': storm }), resourceBudget: { pids: 40 } }),
        ),
        stack().execute(
          shell('dd if=/dev/zero of=/dev/null bs=512M count=1000', { resourceBudget: { memoryMb: 64 } }),
        ),
        stack().execute(shell('dd if=/dev/zero of=big bs=1M count=500', { resourceBudget: { diskMb: 16 } })),
      ]);
      expect([forks, memory, disk].map(({ error }) => error?.code)).toEqual([
        isPod ? 'process_limit' : 'exit_nonzero',
        'out_of_memory',
        'disk_full',
      ]);
      // In a pod no fork fails, and the watchdog ends the storm before it has counted.
      if (!isPod) {
        expect(Number(forks.result.stdout.text)).toBeGreaterThan(10);
        expect(Number(forks.result.stdout.text)).toBeLessThan(40);
      }
      expect(await workloadsWith(stack(), seconds)).toEqual([]);
      expect(await stack().client.wait(neighbour)).toMatchObject({
        status: 'completed',
        result: { stdout: { text: 'go\nfine\n' } },
      });
    });

    test.each(['.', '$HOME', '/tmp'])(
      'many files in %s count against the disk, hidden or not',
      async (folder) => {
        const command = `cd ${folder}; mkdir d; cd d; chmod 300 .; for n in $(seq 40); do head -c 1000000 /dev/zero > $n || exit; done; sleep 60`;
        const { error } = await stack().execute(shell(command, { resourceBudget: { diskMb: 16 } }));
        expect(error.code).toBe('disk_full');
      },
    );

    test('CPU use stays within the limit that the record states', async () => {
      const spin = 'for n in 1 2 3; do timeout 3 sh -c "while :; do :; done" & done; wait';
      const budget = { resourceBudget: { cpu: 0.25 } };
      const { usage, manifest } = isVm
        ? await recordWithUsageOfVm(stack(), budget)
        : await stack().client.record((await stack().execute(shell(spin, budget))).operationId);
      expect(usage.cpuMs).toBeGreaterThan(0);
      expect(usage.cpuMs / usage.wallMs).toBeLessThan(manifest.limits.cpu.value * 1.25);
    });

    test('endless output is stopped at the limit, and what came before is kept', async () => {
      const { error, result } = await stack().execute(
        shell('trap "" PIPE; while :; do seq 100000; done 2>/dev/null'),
      );
      expect(error.code).toBe('output_limit');
      expect(result.stdout.bytes).toBe(2 * 2 ** 20);
    });
  },
  () => ({ config: { sandbox: { maxOutputMb: 2 } } }),
);
