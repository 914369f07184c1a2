import { randomUUID } from 'node:crypto';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { signalProcess } from '../../dist/stores/process-identity.js';
import { background, change, handleOn, newName, useEnvironments } from '../support/environments.js';
import { eventually, findServer, isRoot, processesWith, uniqueSeconds } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell, workspace } from '../support/stack.js';
import { postgresObstacle } from '../support/targets/postgres.js';

const postgresBin = postgresObstacle() ? '/' : dirname(findServer('postgresql', 'postgres'));

/** Forks and exits without pause, so that no listing of processes is likely to catch it. It counts in a file. */
const MOVING_TARGET = `python3 -c "
import os, time
log = os.open('count', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
end = time.time() + 60
while time.time() < end:
    if os.fork(): os._exit(0)
    os.setsid()
    os.write(log, b'.')
"`;

// Root finds an action's processes by cgroup, and the ordinary user, who has none, by their mark.
for (const asNobody of [false, true]) {
  const obstacle = postgresObstacle() ?? (asNobody && !isRoot ? 'needs root' : undefined);
  describeUnless(obstacle, asNobody ? 'as an ordinary user' : 'on bubblewrap', () => {
    const stack = useStack(() => ({
      asNobody,
      config: {
        sandbox: { provider: 'bubblewrap', bubblewrap: { expose: [dirname(postgresBin)] } },
        targets: { bank: { origin: 'http://bank.test', connectTo: '127.0.0.1:1', risk: { write: 'high' } } },
      },
    }));
    const create = useEnvironments(stack);
    const outputOf = async (command, more) => {
      const observation = await stack().execute(shell(command, more));
      expect(observation.status, JSON.stringify(observation)).toBe('completed');
      return observation.result.stdout.text;
    };
    const endOf = (operationId) =>
      eventually('the background process to end', async () => {
        const { background } = await stack().client.get(operationId);
        return !background.running && background;
      });

    test('a second PostgreSQL on one data folder is refused, and the first can be killed by its pid', async () => {
      const env = await create();
      const start = `${postgresBin}/pg_ctl -D data -l log -o '-k /var/run' -w start`;
      const first = await env.execute(shell(`${postgresBin}/initdb -N -D data >/dev/null && ${start}`));
      expect(first).toMatchObject({ status: 'completed', background: { running: true } });
      expect((await env.execute(shell(start))).result.exitCode).toBe(1);
      expect(await env.sh('cat log')).toContain('lock file "postmaster.pid" already exists');
      expect(await env.sh(`${postgresBin}/psql -h /var/run -Atc 'select 7' postgres`)).toBe('7\n');
      await env.sh('kill $(head -1 data/postmaster.pid)');
      expect(await endOf(first.operationId)).toMatchObject({ exitCode: 0 });
    });

    test("a cancel or a timeout ends all of one action's processes, and none of another's", async () => {
      const env = await create();
      const [kept, cancelled, late] = [uniqueSeconds(), uniqueSeconds(), uniqueSeconds()];
      const hiding = (seconds) =>
        `ulimit -x 1; (env -i setsid sleep ${seconds} >/dev/null 2>&1 &); sleep ${seconds}`;
      await env.execute(background(`sleep ${kept}`));
      const { operationId } = await env.execute(background(`${MOVING_TARGET}; ${hiding(cancelled)}`));
      await eventually('both sleeps', () => processesWith(`sleep\0${cancelled}`).length === 2);
      await stack().client.cancel(operationId);
      expect(await endOf(operationId)).toMatchObject({ stoppedFor: 'cancelled' });
      const [before, after] = (await env.sh('wc -c <count; sleep 0.3; wc -c <count')).split('\n').map(Number);
      expect([before > 0, after]).toEqual([true, before]);
      expect((await env.execute(shell(hiding(late), { timeoutMs: 1000 }))).error.code).toBe('timeout');
      expect(await env.sh('pgrep -a sleep | cut -d " " -f 2-; ps -eo stat= | grep Z; true')).toBe(
        `sleep ${kept}\n`,
      );
    });

    test("an action's processes are ended when its supervisor dies", async () => {
      const env = await create();
      const seconds = uniqueSeconds();
      const { operationId } = await env.execute(shell(`setsid sleep ${seconds} &`));
      const supervisors = processesWith(`supervise.sh\0${join(stack().home, 'sandboxes')}`);
      expect(supervisors).not.toEqual([]);
      // The list includes the supervisor's subshells, which may have exited since.
      for (const pid of supervisors) signalProcess(pid, 'SIGKILL');
      await endOf(operationId);
      expect(processesWith(seconds)).toEqual([]);
    });

    test('a command that kills everything leaves the environment working', async () => {
      const env = await create();
      const { operationId } = await env.execute(background(`sleep ${uniqueSeconds()}`));
      await env.execute(shell('kill -KILL -1'));
      expect(await endOf(operationId)).toMatchObject({ exitCode: 137 });
      expect(await env.sh("trap 'echo trapped' TERM; kill 0; echo on")).toBe('trapped\non\n');
    });

    test("an approved action is out of other commands' sight, and their programs do not shadow its own", async () => {
      const approved = async (draft) => {
        const request = { ...draft, operationId: randomUUID() };
        await stack().client.approvals.approve((await stack().execute(request)).error.approvalId);
        return stack().execute(request);
      };
      const env = handleOn(stack(), newName());
      await approved(change(env.id, 'create', { network: { mode: 'allowlist', allow: ['bank'] } }));
      const offline = { environment: { network: { mode: 'none' } } };
      await env.sh('mkdir -p ~/.local/bin; cd ~/.local/bin; echo "echo shadowed" > id; chmod +x id', offline);
      const seconds = uniqueSeconds();
      const { result } = await approved(env.within(shell(`id -u; sleep ${seconds} &`)));
      expect(result.stdout.text).toBe('1000\n');
      expect(await env.sh('id; pkill sleep; echo $?', offline)).toBe('shadowed\n1\n');
      expect(processesWith(`sleep\0${seconds}`)).toHaveLength(1);
    });

    test('git commits, npm and corepack install globally, and a socket can be in /var/run', async () => {
      const tool = workspace({
        'tool/package.json': JSON.stringify({ name: 'tool', version: '1.0.0', bin: { tool: 'main.js' } }),
        'tool/main.js': '#!/usr/bin/env node\nconsole.log("tool ran")',
      });
      const script = `set -e; git init -q; git add .; git commit -qm one; git log --format=%an
        git config --global user.name Ada; git commit -q --amend --reset-author; git log --format=%an
        npm install -g --offline --silent ./tool; tool; corepack enable; command -v pnpm
        python3 -c "import socket; socket.socket(socket.AF_UNIX).bind('/var/run/app.sock')"; ls /run`;
      expect(await outputOf(script, tool)).toBe(
        'Writ\nAda\ntool ran\n/home/writ/.local/bin/pnpm\napp.sock\n',
      );
    });

    test('git log in a terminal returns with nobody typing', async () => {
      const env = await create();
      const command =
        'git init -q; git commit -q --allow-empty -m "$(seq 200)" -m "$(seq 200)"; git log; echo returned';
      const { operationId } = await env.execute(background(command, { tty: true }));
      expect(await endOf(operationId)).toMatchObject({ exitCode: 0 });
    });

    test('runtimes see the budget, and not the machine', async () => {
      const script = `nproc; python3 -c 'import os; print(os.cpu_count())'
        node -p '[os.availableParallelism(), os.totalmem() >> 20, v8.getHeapStatistics().heap_size_limit < 6e8].join()'
        java -XX:+PrintFlagsFinal -version | awk '$2 == "MaxHeapSize" { print $4 / 2 ^ 20 }'`;
      expect(await outputOf(script, { resourceBudget: { cpu: 1, memoryMb: 600 } })).toBe(
        '1\n1\n1,600,true\n150\n',
      );
    });
  });
}
