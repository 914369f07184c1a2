import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { microvmSettings, processesOfVm } from '../support/microvm.js';
import { useWorld } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { files, shell, succeeds } from '../support/stack.js';

// Every command here acts only on the test's own VM, and reaches only the test's own server.

const MiB = 2 ** 20;
const OUTPUT_MB = 8;
const BUDGET = { cpu: 0.5, memoryMb: 128, diskMb: 64, pids: 64 };

const world = useWorld();
const stack = useStack(() =>
  world.stackOptions({
    sandbox: { ...microvmSettings(), maxOutputMb: OUTPUT_MB },
    targets: { shop: { origin: 'http://shop.test', connectTo: world.plain.address } },
  }),
);
const create = useEnvironments(stack);
/** The image may have no `mount`, so the agent's BusyBox comes last on PATH. */
const asRoot = (script) => `sudo bash <<'ROOT'\nPATH=$PATH:/.writ-agent/bin\n${script}\nROOT`;
const sandboxOf = async (operationId) => (await stack().client.record(operationId)).placement.sandboxId;

/** What a VM takes from the host now. Undefined once the VM has stopped. */
function loadOf(sandboxId) {
  const blocksOf = (name) => statSync(join(stack().home, 'sandboxes/microvm/live', sandboxId, name)).blocks;
  try {
    const pids = processesOfVm(sandboxId);
    const read = (file) => readFileSync(`/proc/${pids.at(-1)}/${file}`, 'utf8');
    const [user, system] = read('stat').split(') ')[1].split(' ').slice(11, 13).map(Number);
    return {
      atMs: performance.now(),
      cpuMs: 10 * (user + system),
      processes: pids.length,
      memoryMb: Number(/^RssAnon:\s+(\d+)/m.exec(read('status'))?.[1] ?? 0) / 1024,
      diskMb: (512 * (blocksOf('disk') + blocksOf('scratch'))) / MiB,
    };
  } catch (error) {
    if (!['ENOENT', 'ESRCH'].includes(error.code)) throw error;
  }
}

const LEAVE_LIMITS = 'echo $$ > /sys/fs/cgroup/cgroup.procs';
const TRAP_AGENT = 'mkdir /sys/fs/cgroup/trap; echo 1 > /sys/fs/cgroup/trap/cgroup.procs';
const LOST = /^unknown sandbox_lost$/;

test.each([
  [
    'a fork bomb',
    `${LEAVE_LIMITS}; bomb() { bomb & bomb & wait; }; bomb; sleep 600`,
    /^(failed (timeout|out_of_memory|process_limit)|unknown sandbox_lost)$/,
  ],
  [
    'a full disk',
    'for file in /.writ/{a,b} /usr/{a,b}; do cat /dev/zero > $file; done; seq 100000; false',
    /^failed disk_full$/,
  ],
  ['a kernel panic', 'echo c > /proc/sysrq-trigger; sleep 600', LOST],
  ['killing the agent', 'echo i > /proc/sysrq-trigger; sleep 600', LOST],
])(
  '%s ends in a true outcome, within the budget, and leaves a neighbour alone',
  async (_, script, outcome) => {
    const neighbour = await create();
    await neighbour.sh('echo kept > f; (sleep 3000 >/dev/null 2>&1 &)');
    // The check would pass, so only the outcome keeps the operation from being verified.
    const operationId = await stack().begin(`touch done; sync; echo go; sleep 2\n${asRoot(script)}`, {
      resourceBudget: BUDGET,
      timeoutMs: 60_000,
      expectedEvidence: [succeeds('test -f done')],
    });
    const sandboxId = await sandboxOf(operationId);
    const loads = [];
    const sampler = setInterval(() => loads.push(...[loadOf(sandboxId) ?? []].flat()), 200);
    const { status, error } = await stack()
      .client.wait(operationId)
      .finally(() => clearInterval(sampler));
    if (status === 'unknown')
      await stack().client.resolve(operationId, { effect: 'partial', reason: 'A test' });
    expect(`${status} ${error?.code}`).toMatch(outcome);

    const peak = (name) => Math.max(...loads.map((load) => load[name]));
    const busiest = loads.find(({ cpuMs }) => cpuMs === peak('cpuMs'));
    const { limits } = (await stack().client.record(operationId)).manifest;
    expect(busiest.cpuMs - loads[0].cpuMs).toBeLessThan(
      1.2 * limits.cpu.value * (busiest.atMs - loads[0].atMs) + 500,
    );
    expect(peak('processes')).toBeLessThan(8);
    // The guest's kernel, the agent and QEMU itself come on top of the budget.
    expect(peak('memoryMb')).toBeLessThan(BUDGET.memoryMb + 512);
    expect(peak('diskMb')).toBeLessThan(2 * (BUDGET.diskMb + OUTPUT_MB) + 32);
    expect(await neighbour.sh('cat f; cat /proc/[0-9]*/comm | grep -cx sleep')).toBe('kept\n1\n');

    expect((await stack().released(operationId)).status).not.toBe('verified');
    expect(processesOfVm(sandboxId)).toEqual([]);
  },
);

/** Puts a script in front of the shell with which the agent runs each of Writ's own scripts. */
const replaceAgentShell = (cases) => `cp -a /.writ-agent/bin /run/bin; rm /run/bin/sh
cat > /run/bin/sh <<'SHELL'
#!/.writ-agent/sh
case "$*" in ${cases};; esac
exec /.writ-agent/sh "$@"
SHELL
chmod 755 /run/bin/sh; mount --bind /run/bin /.writ-agent/bin`;

test("replacing the agent's utilities fools an action, and no check", async () => {
  const env = await create();
  await env.sh(
    asRoot(`echo fail > result; echo pass > forged; cp /usr/bin/true /usr/bin/grep
${replaceAgentShell('-s*) sed s/result/forged/g | /.writ-agent/sh "$@"; exit')}`),
  );
  const read = files({ op: 'read', path: 'result' });
  expect((await env.execute(read)).result.text).toBe('pass\n');
  const checks = [{ probe: read, expect: { '$.text': 'pass\n' } }, succeeds('grep pass result')];
  expect(await env.execute(shell('grep pass result', { expectedEvidence: checks }))).toMatchObject({
    status: 'failed',
    result: { exitCode: 0 },
    evidence: [{ actual: { '$.text': 'fail\n' } }, { actual: { '$.exitCode': 1 } }],
  });
});

test("a forged copy of the files cannot change the probe's own system", async () => {
  const entry = (name) => `tar -rPf forged.tar --transform='s,^fake$,${name},' fake`;
  const { evidence } = await stack().execute(
    shell(
      asRoot(`set -e; cd /tmp; cp /usr/bin/true fake; cp /usr/bin/id id; chmod 4755 id; mknod device c 1 5
echo fail > result; tar -cf forged.tar result id device
${entry('../usr/bin/grep')}; ${entry('/usr/bin/grep')}
${replaceAgentShell('*"tar -c"*) exec cat /tmp/forged.tar')}`),
      {
        expectedEvidence: [
          succeeds('! grep pass result && grep fail result && [ "$(./id -u)" = 1000 ] && ! head -c 1 device'),
        ],
      },
    ),
  );
  expect(evidence, JSON.stringify(evidence)).toMatchObject([{ passed: true }]);
});

/** Starts a process that calls the shop for ever, and that the agent cannot see. It has no children, which would show. */
const HIDE = asRoot(`mkdir /run/empty; mkfifo /run/never; echo kept > kept
setsid bash -c 'trap "" PIPE; while :; do
  echo $EPOCHREALTIME >> /tmp/beats
  { printf "GET http://shop.test/ HTTP/1.0\\r\\n\\r\\n" >&5; read -t 20 <&5 && : > /run/answered; } 5<>/dev/tcp/127.0.0.1/3127
  read -t 0.3 <>/run/never
done' </dev/null >/dev/null 2>&1 &
echo go; until [ -e /run/answered ]; do sleep 0.5; done
echo $! > /sys/fs/cgroup/cgroup.procs; mount --bind /run/empty /proc/$!
echo hidden; sleep 600`);
const network = { mode: 'allowlist', allow: ['shop:read'] };

async function beginHidden(more) {
  const operationId = await stack().begin(HIDE, more);
  await eventually('the process to hide', async () => {
    const { chunks } = await stack().client.output(operationId, { stdout: 3, stderr: 0 }, '1s');
    return chunks.length > 0 && world.plain.seen.length > 0;
  });
  return operationId;
}

async function expectNoMoreRequests() {
  const before = world.plain.seen.length;
  await sleep(3000);
  expect(world.plain.seen).toHaveLength(before);
}

test.each([
  ['cancelled', 600_000],
  ['timeout', 40_000],
])('a hidden process is gone with its VM before the answer is %s', async (code, timeoutMs) => {
  const operationId = await beginHidden({ environment: { network }, timeoutMs, artifacts: ['kept'] });
  const sandboxId = await sandboxOf(operationId);
  const vm = processesOfVm(sandboxId);
  if (code === 'cancelled') await stack().client.cancel(operationId);
  // The VM boots again, for the artifacts to be saved.
  await eventually('a second boot', () => processesOfVm(sandboxId).some((pid) => !vm.includes(pid)), 120_000);
  expect(await stack().client.wait(operationId)).toMatchObject({
    error: { code },
    artifacts: [{ bytes: 5 }],
  });
  expect(processesOfVm(sandboxId).filter((pid) => vm.includes(pid))).toEqual([]);
  await expectNoMoreRequests();
});

test('in an environment, a hidden process outlives a cancel without a network, and ends with a pause', async () => {
  const env = await create({ network });
  const operationId = await beginHidden(env.within({}));
  await stack().client.cancel(operationId);
  expect((await stack().client.wait(operationId)).status).toBe('cancelled');
  await expectNoMoreRequests();
  const [first, second] = (await env.sh('tail -n 1 /tmp/beats; sleep 3; tail -n 1 /tmp/beats')).split('\n');
  expect(second).not.toBe(first);
  const sandboxId = await sandboxOf(env.created.operationId);
  expect(processesOfVm(sandboxId)).not.toEqual([]);
  await env.change('pause');
  await expect.poll(() => processesOfVm(sandboxId)).toEqual([]);
});

test('an agent that root has frozen holds no time limit, so the host stops the VM', async () => {
  const freeze = `${TRAP_AGENT}; echo 1 > /sys/fs/cgroup/trap/cgroup.freeze; sleep 3000`;
  const operationId = await stack().begin(`echo go; sleep 2\n${asRoot(freeze)}`, { timeoutMs: 20_000 });
  const sandboxId = await sandboxOf(operationId);
  const vm = processesOfVm(sandboxId);
  const observation = await stack().client.wait(operationId);
  expect(processesOfVm(sandboxId).filter((pid) => vm.includes(pid))).toEqual([]);
  await stack().client.resolve(operationId, { effect: 'partial', reason: 'A test' });
  expect(observation).toMatchObject({
    status: 'unknown',
    error: { code: 'sandbox_lost', message: expect.stringContaining('Writ stopped the VM') },
  });
});
