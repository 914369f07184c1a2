import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { quote } from '../../dist/channels/command-fields.js';
import { MiB } from '../../dist/shared/limits.js';
import { ROOT } from '../support/processes.js';

const SLEEPER = 'sleep 77777';
const PATIENT = { timeoutMs: 1_200_000 };

/** Waits in the guest until a shell condition holds. */
const until = (guest, condition) =>
  guest.sh(`timeout 1200 sh -c ${quote(`until ${condition}; do sleep 2; done`)}`);

/** Each call is one login over SSH, and its logout. */
function userOf(guest, name) {
  const run = (script) => guest.sh(`ssh ${name}@localhost ${quote(script)}`);
  const json = async (command) => JSON.parse(await run(`${command} --json 2>/dev/null || true`));
  const submit = (request, flags = '') =>
    json(`printf %s ${quote(JSON.stringify({ ...PATIENT, ...request }))} | writ submit - ${flags}`);
  const shell = (command, more, flags) =>
    submit({ actionType: 'shell', actionPayload: { command }, ...more }, flags);
  return { name, run, json, submit, shell };
}

/** The process that a sandbox was left running, with the memory limit that the kernel holds it to. */
const sleeperIn = (guest) =>
  guest.sh(
    `pid=$(pgrep -fx '${SLEEPER}'); echo $pid $(cat /sys/fs/cgroup$(cut -d: -f3 /proc/$pid/cgroup)/memory.max)`,
  );

async function leaveSleeper(guest, user) {
  await user.run('writ env create --name dev --memory 64');
  await user.run(`writ run --env dev --background --id sleeper -- ${SLEEPER}`);
  await until(guest, `pgrep -fx '${SLEEPER}'`);
  const sleeper = await sleeperIn(guest);
  assert.match(sleeper, new RegExp(`^\\d+ ${64 * MiB}$`));
  return sleeper;
}

async function assertMemoryAndProcessLimits(user, passed) {
  const hog = await user.shell('head -c 300M /dev/zero | tail', { resourceBudget: { memoryMb: 64 } });
  assert.equal(hog.error?.code, 'out_of_memory', JSON.stringify(hog));
  const { manifest } = await user.json(`writ get ${hog.operationId} --record`);
  assert.equal(manifest.limits.memoryMb.enforcedBy, 'cgroup-v2');
  assert.equal(manifest.limits.pids.enforcedBy, 'cgroup-v2');
  passed('a process that takes too much memory is killed');

  const forks = await user.shell("exec sh -c 'for n in $(seq 40); do sleep 600 & echo $n; done'", {
    resourceBudget: { pids: 16 },
  });
  const started = (await user.run(`writ logs ${forks.operationId} 2>/dev/null`)).split('\n').length;
  assert.ok(started >= 10 && started <= 16, `${started} processes started`);
  passed(`${started} of 40 processes start under a limit of 16`);
  return manifest.limits;
}

/** A process that nothing protects shows that the wait was long enough: logind stops a user's manager after 10 s. */
async function assertOutlivesLogout(guest, user, sleeper) {
  const { pids } = await user.json('writ status');
  await guest.sh('ssh carol@localhost systemd-run --user --quiet sleep 88888');
  await until(guest, "! pgrep -fx 'sleep 88888'");
  assert.equal(await guest.sh(`pgrep -u ${user.name} sshd || true`), '');
  await guest.sh(`kill -0 ${Object.values(pids).join(' ')}`);
  assert.equal(await sleeperIn(guest), sleeper);
  assert.equal(await user.run('writ run --timeout 20m -- echo still up 2>/dev/null'), 'still up');
}

async function assertLeavesNothing(guest, user) {
  await user.run('writ env destroy dev && writ down');
  await until(guest, "! find /sys/fs/cgroup -name 'writ-*' | grep .");
  await until(guest, `! loginctl list-sessions --no-legend | grep ${user.name}`);
}

const refuseLingering = (guest) =>
  guest.sh(`echo 'polkit.addRule(function (action) {
    if (action.id == "org.freedesktop.login1.set-self-linger") return polkit.Result.NO;
  });' >/etc/polkit-1/rules.d/10-no-lingering.rules`);

export const scenarios = {
  /** Debian as it comes. */
  async user(guest, passed) {
    const alice = userOf(guest, 'alice');
    assert.match(await alice.run('cat /proc/self/cgroup'), /^0::.*\/session-\w+\.scope$/);
    const report = await alice.run('writ doctor');
    assert.match(report, /cpu by cgroup-v2, memoryMb by cgroup-v2, pids by cgroup-v2/);
    assert.doesNotMatch(report, /log out|logout/);
    assert.equal(await guest.sh('ls /var/lib/systemd/linger'), '');
    passed('doctor, in a login session, reports cgroup v2 for all three limits');

    assert.match(await alice.run('writ up'), /Turned on lingering/);
    passed('the stack starts, and says that it turned on lingering');
    assert.match(await alice.run('writ demo'), /The sandbox is gone, and its patch is not/);
    passed('the demo runs');

    assert.equal((await assertMemoryAndProcessLimits(alice, passed)).cpu.enforcedBy, 'cgroup-v2');
    const spin = await alice.shell("timeout 20 sh -c 'while :; do :; done'; true", {
      resourceBudget: { cpu: 0.2 },
    });
    const { usage } = await alice.json(`writ get ${spin.operationId} --record`);
    assert.ok(usage.cpuMs > 0 && usage.cpuMs < 0.25 * usage.wallMs, JSON.stringify(usage));
    passed(`a busy loop gets ${usage.cpuMs} ms of CPU in ${usage.wallMs} ms under a limit of 0.2`);

    const sleeper = await leaveSleeper(guest, alice);
    await assertOutlivesLogout(guest, alice, sleeper);
    passed('the stack and a sandbox outlive the logout');

    const killed = (name) => async () =>
      alice.run(`kill -KILL ${(await alice.json('writ status')).pids[name]}; writ up`);
    const restarts = {
      'a killed worker': killed('worker'),
      'a killed supervisor': killed('keeper'),
      '`writ down` and `writ up`': () => alice.run('writ down && writ up'),
    };
    for (const [what, restart] of Object.entries(restarts)) {
      await restart();
      assert.equal(await sleeperIn(guest), sleeper);
      assert.equal((await alice.json('writ get sleeper')).background.running, true);
      await alice.run('writ run --env dev -- true');
      passed(`the sandbox keeps its process and its limit through ${what}`);
    }

    // This process is the last of its scope, which systemd therefore removes before a worker is back.
    const command = 'sleep 66666; head -c 300M /dev/zero | tail';
    const late = await alice.shell(command, { environment: { id: 'dev' } }, '--no-wait');
    await until(guest, "pgrep -fx 'sleep 66666'");
    await alice.run('writ down');
    await guest.sh("kill $(pgrep -fx 'sleep 66666')");
    await until(guest, '[ "$(find /sys/fs/cgroup -name "writ-*.scope" | wc -l)" = 1 ]');
    await alice.run('writ up');
    await until(guest, `ssh alice@localhost writ get ${late.operationId} --json | grep out_of_memory`);
    passed('a process that runs out of memory while Writ is down is reported so');

    await alice.run('writ cancel sleeper');
    assert.equal(await guest.sh(`pgrep -fx '${SLEEPER}' || true`), '');
    await assertLeavesNothing(guest, alice);
    passed('a cancel ends the process, and no scope or cgroup is left');
  },

  /** Lingering is refused, and users get no CPU controller, as before systemd 252. */
  async restricted(guest, passed) {
    await refuseLingering(guest);
    await guest.sh(`mkdir /etc/systemd/system/user@.service.d
      printf '[Service]\\nDelegate=\\nDelegate=memory pids\\n' >/etc/systemd/system/user@.service.d/no-cpu.conf
      echo DefaultCPUAccounting=no >>/etc/systemd/system.conf
      systemctl daemon-reload`);
    const bob = userOf(guest, 'bob');
    const report = await bob.run('writ doctor');
    assert.match(report, /cpu by affinity, memoryMb by cgroup-v2, pids by cgroup-v2/);
    assert.match(report, /no cpu controller/);
    assert.match(report, /only by staying in the login session.*\n.*enable-linger bob/);
    passed('doctor names the missing controller and the missing lingering');

    assert.match(await bob.run('writ up'), /only by staying in the login session/);
    assert.equal((await assertMemoryAndProcessLimits(bob, passed)).cpu.enforcedBy, 'affinity');
    await assertOutlivesLogout(guest, bob, await leaveSleeper(guest, bob));
    assert.equal(await guest.sh('ls /var/lib/systemd/linger'), '');
    passed('the stack and a sandbox outlive the logout without lingering');
    await assertLeavesNothing(guest, bob);
    passed('the login session closes once the stack and its sandboxes are gone');

    await guest.sh('echo KillUserProcesses=yes >>/etc/systemd/logind.conf; systemctl restart systemd-logind');
    assert.match(await bob.run('writ doctor'), /will be killed when you log out/);
    passed('with KillUserProcesses=yes, doctor says that a logout kills the stack');
  },

  /** The unit in docs/machines.md, as root and with the flags that the page gives for another user. */
  async unit(guest, passed) {
    const page = readFileSync(join(ROOT, 'docs/machines.md'), 'utf8');
    const [, documented] = /```ini\n(.*?)```/s.exec(page);
    const asUser = /`(--property=User=.*?)`/.exec(page)[1].replaceAll('writ', 'bob');
    for (const [owner, flags] of Object.entries({ root: '', bob: asUser })) {
      const standIn = `${flags} node /opt/writ/test/systemd/stand-in-worker.js`;
      await guest.sh(`printf %s ${quote(documented.replace('writ worker --role host', standIn))} >/etc/systemd/system/writ-host.service
        rm -rf /var/lib/writ; install -d -o ${owner} /var/lib/writ; systemctl daemon-reload`);
      const mainPid = '$(systemctl show --property=MainPID --value writ-host)';
      const after = async (command) => {
        await guest.sh(`rm -f /var/lib/writ/ready-*; ${command}`);
        await until(guest, `[ -e /var/lib/writ/ready-${mainPid} ] && pgrep -fx '${SLEEPER}'`);
        const { limits, exitCode } = JSON.parse(await guest.sh('cat /var/lib/writ/ready-*'));
        assert.deepEqual(
          [limits.cpu.enforcedBy, limits.pids.enforcedBy, exitCode],
          ['cgroup-v2', 'cgroup-v2', 0],
        );
        return sleeperIn(guest);
      };
      const sleeper = await after('systemctl start writ-host');
      assert.match(sleeper, new RegExp(` ${64 * MiB}$`));
      assert.equal(await after('systemctl restart writ-host'), sleeper);
      assert.equal(await after(`kill -KILL ${mainPid}`), sleeper);
      assert.equal(await after('systemctl stop writ-host; systemctl start writ-host'), sleeper);
      passed(`as ${owner}, a sandbox keeps its process and its limit through a restart, a crash and a stop`);
      await guest.sh("systemctl stop writ-host 'writ-host-*.scope'");
    }
  },
};
