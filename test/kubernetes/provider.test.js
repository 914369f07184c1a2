// The part of the Kubernetes tests that CI runs.

import { expect, onTestFinished, test } from 'vitest';
import { AGENT_MEMORY_BYTES } from '../../dist/sandboxes/agent/runtime.js';
import { background, useEnvironments, WAYS_IN } from '../support/environments.js';
import { clusterObstacle } from '../support/kubernetes/cluster.js';
import { RUNTIME_CLASS } from '../support/kubernetes/layout.js';
import { useCluster, useStackOn } from '../support/kubernetes/use-cluster.js';
import { processesWith, uniqueSeconds } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { shell } from '../support/stack.js';

const agentMb = AGENT_MEMORY_BYTES / 2 ** 20;

describeUnless(clusterObstacle(), 'the Kubernetes provider', () => {
  const cluster = useCluster();
  const { stack, kubectl, pods, podOf } = useStackOn(cluster, {
    runtimeClass: RUNTIME_CLASS,
    requestShare: { cpu: 0.5 },
  });

  const create = useEnvironments(stack);

  test('a command runs once in one Restricted pod, through a crash of its worker', async () => {
    const seconds = uniqueSeconds(600);
    const command = `echo run >> runs; sleep ${seconds} & sleep 0.2; echo private-output; wait
      ls /var/run/secrets /run/secrets 2>/dev/null; env | grep -c KUBERNETES; echo x > /.writ-agent/boot/closed/log`;
    const resourceBudget = { cpu: 0.5, memoryMb: 200, diskMb: 100, pids: 50 };
    const id = await stack().begin(command, { resourceBudget, artifacts: ['runs'] });

    // The namespace enforces the Restricted profile, so the pod would not exist without meeting it.
    expect(await pods()).toHaveLength(1);
    const { metadata, spec } = await podOf(id);
    expect(spec).toMatchObject({ automountServiceAccountToken: false, runtimeClassName: RUNTIME_CLASS });
    expect(spec.containers.find(({ name }) => name === 'sandbox').resources).toEqual({
      requests: { cpu: '250m', memory: `${200 + agentMb}Mi`, 'ephemeral-storage': '100Mi' },
      limits: { cpu: '500m', memory: `${456 + agentMb}Mi`, 'ephemeral-storage': '712Mi' },
    });
    expect(await kubectl('logs', '--all-containers', metadata.name)).toBe('');

    const [sleeper] = processesWith(seconds);
    await stack().crash('worker');
    process.kill(sleeper, 'SIGKILL');
    const { result, artifacts } = await stack().client.wait(id);
    expect(result.stdout.text).toBe('private-output\n0\n');
    expect(result.stderr.text).toContain('closed/log: Permission denied');
    expect(String(await stack().bytesOf(artifacts[0].uri))).toBe('run\n');
    expect((await stack().released(id)).manifest).toMatchObject({
      provider: 'kubernetes',
      image: { runtime: RUNTIME_CLASS, digest: expect.stringMatching(/^sha256:[\da-f]{64}$/) },
      limits: {
        cpu: { value: 0.5, enforcedBy: 'cgroup-v1' },
        memoryMb: { value: 200, enforcedBy: 'watchdog' },
        pids: { value: 50, enforcedBy: 'watchdog' },
        diskMb: { value: 100, enforcedBy: 'watchdog' },
      },
    });
    expect(await pods()).toEqual([]);
  });

  test("an action cannot take over another's processes or inputs, whichever came first", async () => {
    const env = await create({ workspace: { files: { 'ways-in.py': WAYS_IN } } });
    const look = (name) => `until [ -s ${name} ]; do sleep 0.05; done; python3 ways-in.py $(cat ${name})
      for file in /.writ/*/command /.writ/new /etc/ssl/certs/new; do chmod u+w $file; true >> $file && echo $file; done 2>/dev/null`;
    await env.execute(background(`echo $$ > first; { ${look('later')}; } > seen; touch done; sleep 1000`));
    const later = `${look('first')}; echo $$ > later; until [ -e done ]; do sleep 0.05; done; cat seen`;
    expect(await env.sh(later)).toBe('');
    // Of the commands and input files of both actions, this one can read its own.
    const readAll = 'cat /.writ/*/command || true';
    expect(await env.sh(readAll)).toBe(readAll);
    // Modes are not protected, so the agent opens these again for the next action.
    await env.sh('chmod 0 /.writ/shared /.writ');
    expect(await env.sh('sleep 1000 & python3 ways-in.py $!; kill $!')).toMatch(/environ\nfd\/1\n$/);
    expect(
      await env.sh(
        "mkdir a b; touch a/f; python3 -c \"import os; os.rename('a/f', 'b/f')\"; ls b > /dev/stdout",
      ),
    ).toBe('f\n');
    await env.change('destroy');
    await expect.poll(pods).toEqual([]);
  });

  test('a command whose pod is deleted is unknown, and is not run again', async () => {
    const seconds = uniqueSeconds(600);
    const id = await stack().begin(`echo go; sleep ${seconds}`);
    await kubectl('delete', 'pod', (await podOf(id)).metadata.name);
    expect(await stack().json(['wait', id])).toMatchObject({
      status: 'unknown',
      effect: 'unknown',
      error: { code: 'sandbox_lost', message: expect.stringMatching(/pod was deleted.*No process is left/) },
      result: { stdout: { text: 'go\n' } },
    });
    expect([processesWith(seconds), await pods()]).toEqual([[], []]);
  });

  test('where NetworkPolicy is not enforced, nothing runs, and the error says why', async () => {
    await cluster().setNetwork({ enforced: false });
    onTestFinished(() => cluster().setNetwork({ enforced: true }));
    const before = stack().markers();
    expect(await stack().execute(shell('true'))).toMatchObject({
      effect: 'none',
      error: {
        code: 'isolation_unavailable',
        message: expect.stringContaining('does not enforce NetworkPolicy'),
      },
    });
    expect([stack().markers(), await pods()]).toEqual([before, []]);
  });
});
