import { describe, expect, test } from 'vitest';
import { BARE_IMAGE } from '../support/docker-engine.js';
import { background, useEnvironments } from '../support/environments.js';
import { clusterObstacle } from '../support/kubernetes/cluster.js';
import { NO_LANDLOCK_CLASS, NODE_NAME } from '../support/kubernetes/layout.js';
import { useCluster, useStackOn } from '../support/kubernetes/use-cluster.js';
import { describeUnless } from '../support/setups.js';
import { change, shell, succeeds } from '../support/stack.js';

// In a pod, the agent has the workload's user id, and cannot override a file's permissions as root can.
const LONG = 'n'.repeat(120);
const MAKE = `mkdir -p cache/deep closed/inner ${LONG}
  for file in cache/deep/a closed/inner/b hidden ${LONG}/c; do echo text > $file; done
  chmod 0 hidden closed/inner/b closed/inner closed; chmod 200 ${LONG}/c; chmod 555 cache/deep cache ${LONG}`;
/** Prints each mode before it opens the entry, and then the files. */
const LOOK = `for path in cache cache/deep closed closed/inner closed/inner/b hidden ${LONG} ${LONG}/c; do
  stat -c %a $path; chmod u+rx $path; done | xargs; cat cache/deep/a closed/inner/b hidden ${LONG}/c`;
const SEEN = `555 555 0 0 0 0 555 200\n${'text\n'.repeat(4)}`;

describeUnless(clusterObstacle(), 'in a pod', () => {
  const cluster = useCluster();
  const { stack, pods } = useStackOn(cluster);
  const inside = async (id, command) =>
    (await stack().execute(shell(command, { environment: { id } }))).result.stdout.text;

  test('files that their owner cannot use are saved and restored with their modes, also beside read-only paths', async () => {
    const workspace = { files: { 'src/locked': 'fixed', 'src/free': '' }, readOnly: ['src/locked'] };
    await stack().execute(change('first', 'create', { workspace }));
    await inside('first', MAKE);
    expect(await stack().execute(change('first', 'snapshot'))).toMatchObject({ status: 'completed' });
    expect(await inside('first', 'stat -c %a hidden closed cache | xargs')).toBe('0 0 555\n');
    await stack().execute(change('first', 'pause'));
    expect(await stack().execute(change('first', 'resume'))).toMatchObject({ status: 'completed' });
    expect(await inside('first', LOOK)).toBe(SEEN);
    const attempts = 'echo x > src/locked || echo no; mv src moved || echo no; echo x > src/free; cat src/*';
    expect(await inside('first', attempts)).toBe('no\nno\nx\nfixed');
    // The test images were loaded and not pulled, so the pod that took over the files had to stay on the node.
    expect((await pods()).map(({ spec }) => JSON.stringify(spec.affinity))).toEqual([
      expect.stringContaining(NODE_NAME),
    ]);
    await stack().execute(change('first', 'destroy'));
  });

  test("files that their owner cannot use are collected as artifacts, and reach a probe's copy", async () => {
    const expectedEvidence = [succeeds(`[ "$(${LOOK})" = "${SEEN.trim()}" ]`)];
    const { status, artifacts } = await stack().execute(
      shell(MAKE, { artifacts: ['closed/**', 'hidden'], expectedEvidence }),
    );
    expect(status).toBe('verified');
    expect(artifacts.map(({ path }) => path).sort()).toEqual(['closed/inner/b', 'hidden']);
    for (const { uri } of artifacts) expect(String(await stack().bytesOf(uri))).toBe('text\n');
  });

  test('an image needs no shell and no libc', async () => {
    const { result } = await stack().execute({
      actionType: 'shell',
      actionPayload: { argv: ['/echo', 'bare'] },
      environment: { imageRef: BARE_IMAGE },
    });
    expect(result.stdout.text).toBe('bare\n');
  });

  test('a readiness check speaks any protocol to its environment, though it runs in another pod', async () => {
    const start = `node -e "require('net').createServer((s) => s.on('data', (d) => s.end('got ' + d))).listen(7000)"`;
    const readiness = [succeeds('echo ping | nc 127.0.0.1 7000 | grep "got ping"')];
    const { error, status } = await stack().execute(change('served', 'create', { start, readiness }));
    expect([error ?? undefined, status]).toEqual([undefined, 'completed']);
    await stack().execute(change('served', 'destroy'));
  });

  describe('on a node without Landlock', () => {
    const create = useEnvironments(useStackOn(cluster, { runtimeClass: NO_LANDLOCK_CLASS }).stack);

    test('a command runs alone, and is refused beside another', async () => {
      const env = await create();
      expect(await env.sh('echo alone')).toBe('alone\n');
      await env.execute(background('sleep 1000'));
      expect(await env.execute(shell('touch ran'))).toMatchObject({
        status: 'failed',
        effect: 'none',
        error: { message: expect.stringContaining('its node has no Landlock') },
      });
    });
  });
});
