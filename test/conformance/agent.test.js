import { expect, test } from 'vitest';
import { background, useEnvironments } from '../support/environments.js';
import { uniqueSeconds } from '../support/processes.js';
import { onEveryAgentProvider } from '../support/setups.js';
import { shell, workspace } from '../support/stack.js';
import { pauseOn, workloadsWith } from '../support/workloads.js';

const python = (source, more) =>
  shell('/usr/bin/python3 main.py', { ...workspace({ 'main.py': source }), ...more });

onEveryAgentProvider((stack, setup) => {
  const create = useEnvironments(stack);

  test('no signal reaches the agent, and SIGUSR1 opens no inspector', async () => {
    const env = await create();
    const server = await env.execute(background('sleep 600'));
    const listening = "grep -h ' 0A ' /proc/net/tcp /proc/net/tcp6 | wc -l";
    const before = await env.sh(listening);
    await env.sh(
      'for task in $(ls /proc/1/task); do for signal in $(seq 64); do kill -$signal $task; done; done 2>&-; sleep 1',
    );
    expect(await env.sh(listening)).toBe(before);
    expect((await stack().client.get(server.operationId)).background).toMatchObject({ running: true });
  });

  test("the agent's memory, variables and descriptors are closed to a workload, and it cannot be traced", async () => {
    const { result } = await stack().execute(
      python(`import ctypes, os
for name in ['mem', 'environ', 'maps', *(f'fd/{fd}' for fd in range(64))]:
    for flags in [os.O_RDONLY, os.O_WRONLY]:
        try:
            os.read(os.open(f'/proc/1/{name}', flags | os.O_NONBLOCK), 1)
            print('opened', name)
        except (PermissionError, FileNotFoundError):
            pass
PTRACE_SEIZE = 0x4206
print(ctypes.CDLL(None).ptrace(PTRACE_SEIZE, 1, 0, 0), 'WRIT_AGENT' in os.environ)`),
    );
    expect([result.stdout.text, result.stderr.text]).toEqual(['-1 False\n', '']);
  });

  test("a workload cannot find or change the agent's copy of its output", async () => {
    const { result } = await stack().execute(
      shell(
        "printf 'mark%s\\n' er; sleep 0.3; grep -rl mark'er' /.writ /tmp /dev/shm; touch /.writ-agent/x 2>&- || echo no",
      ),
    );
    expect(result.stdout.text).toBe('marker\nno\n');
  });

  test('a cancel ends a process that keeps moving to a new pid, and no other', async () => {
    const env = await create({
      workspace: {
        files: {
          'hop.py':
            "import os\nout = open('beats', 'ab', 0)\nwhile True:\n    if os.fork(): os._exit(0)\n    os.setsid(); out.write(b'.')",
        },
      },
    });
    const neighbour = await env.execute(background('while sleep 0.05; do echo >> ticks; done'));
    const id = await stack().begin('/usr/bin/python3 hop.py; sleep 0.5; echo go; sleep 600', env.within({}));
    expect(await stack().client.cancel(id, '2m')).toMatchObject({ status: 'cancelled' });
    const sizes = await env.sh('stat -c %s beats ticks; sleep 1; stat -c %s beats ticks');
    const [beats, ticks, laterBeats, laterTicks] = sizes.split('\n').map(Number);
    expect([beats > 0, laterBeats, laterTicks > ticks]).toEqual([true, beats, true]);
    expect((await stack().client.get(neighbour.operationId)).background).toMatchObject({ running: true });
  });

  test("a process that lowers the limits that mark it, even to another action's, ends with its own action", async () => {
    const env = await create();
    await env.execute(background('ulimit -Hx > mark; sleep 600'));
    const seconds = uniqueSeconds(600);
    const command = `until [ -s mark ]; do sleep 0.1; done; (ulimit -x $(cat mark) && exec setsid sleep ${seconds}) & sleep 0.3; echo go; wait`;
    const id = await stack().begin(command, env.within({}));
    expect(await workloadsWith(stack(), seconds)).toHaveLength(1);
    await stack().client.cancel(id, '2m');
    expect(await workloadsWith(stack(), seconds)).toEqual([]);
  });

  test('orphans are reaped, and so do not use up the limit of processes', async () => {
    const env = await create({}, { resourceBudget: { pids: 24 } });
    const zombies = await env.sh(
      'for n in $(seq 200); do (true &) || exit; sleep 0.005; done; sleep 0.5; cat /proc/[0-9]*/stat | grep -c ") Z " || true',
    );
    expect(zombies).toBe('0\n');
  });

  test("an action's own lower limits hold inside an environment, and the record says how", async () => {
    const env = await create();
    const hog = await env.execute(
      shell('dd if=/dev/zero of=/dev/null bs=200M count=1000', {
        resourceBudget: { memoryMb: 64 },
      }),
    );
    const crowd = await env.execute(
      shell('for n in $(seq 40); do sleep 60 & done; wait', { resourceBudget: { pids: 20 } }),
    );
    expect([hog.error?.code, crowd.error?.code]).toEqual(['out_of_memory', 'process_limit']);
    expect((await stack().client.record(hog.operationId)).manifest).toMatchObject({
      sharesLimits: true,
      limits: { memoryMb: { value: 64, enforcedBy: 'watchdog' } },
    });
    expect(await env.sh('echo alive')).toBe('alive\n');
  });

  test('much output, on a small memory budget, does not end the workload or the agent', async () => {
    const { status, result } = await stack().execute(
      shell('head -c 300000000 /dev/zero', { resourceBudget: { memoryMb: 32 } }),
    );
    expect([status, result.stdout.bytes]).toEqual(['completed', 300_000_000]);
  });

  test('restoring a large snapshot, on a small memory budget, does not end the agent', async () => {
    const env = await create({}, { resourceBudget: { memoryMb: 16 } });
    await env.sh('head -c 100000000 /dev/urandom > large; sha256sum large > sum');
    await env.change('pause');
    expect(await env.change('resume')).toMatchObject({ status: 'completed' });
    expect(await env.sh('sha256sum -c sum')).toBe('large: OK\n');
  });

  test('output that was written while no worker was attached arrives whole and in order', async () => {
    const pause = pauseOn(setup);
    const id = await stack().begin(`${pause.command} & sleep 0.2; echo 0; wait; seq 500000`);
    await stack().cli(['down']);
    await pause.end();
    await stack().up();
    const { result } = await stack().client.wait(id);
    const expected = `${Array.from({ length: 500_001 }, (_, line) => line).join('\n')}\n`;
    expect(String(await stack().bytesOf(result.stdout.uri)) === expected).toBe(true);
  });
});
