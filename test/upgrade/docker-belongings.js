// What a user may have on Docker at an upgrade. The functions work as those of belongings.js do.

import assert from 'node:assert/strict';
import { code, toProcess } from '../support/environments.js';
import { allowing } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { change, shell } from '../support/stack.js';
import { httpAction } from '../support/targets/shop.js';
import { belongings, completed, hasBegun, outputIn } from './belongings.js';

const UNTIL_TOLD = 'until [ -e go ]; do sleep 0.1; done';
const within = (id, request) => ({ ...request, environment: { id } });
const inBackground = (id, operationId, command, more) => ({
  actionType: 'shell',
  operationId,
  actionPayload: { command, background: true, ...more },
  environment: { id },
});
const endOf = (stack, operationId) =>
  eventually(`the end of ${operationId}'s process`, async () => {
    const { background } = await stack.client.get(operationId);
    return !background.running && background;
  });

/** The containers of the sandbox in which an operation ran. */
async function containersOf({ docker }, stack, operationId) {
  const { sandboxId } = (await stack.client.record(operationId)).placement;
  return docker.listContainers({ all: true, filters: { label: [`writ.sandbox=${sandboxId}`] } });
}

export const dockerBelongings = {
  'a template': belongings['a template'],
  'a paused environment': belongings['a paused environment'],
  'a running command with a network': belongings['a running command'],

  async 'a live environment, with its files, a server and a network'({ before, shop }) {
    const { network } = allowing(['bare'], '').environment;
    await completed(before, change('live', 'create', { network }));
    await outputIn(before, 'live', 'echo 1 > work; echo 2 > ~/home; echo 3 > /tmp/tmp');
    const start = 'echo started >> starts; exec python3 -m http.server 3000 --bind 127.0.0.1';
    await completed(before, inBackground('live', 'server', start));
    await outputIn(before, 'live', 'until curl -sf 127.0.0.1:3000; do sleep 0.1; done');
    return async (after) => {
      const read = 'cat work ~/home /tmp/tmp; echo 4 >> work; curl -sf 127.0.0.1:3000/starts';
      assert.equal(await outputIn(after, 'live', read), '1\n2\n3\nstarted\n');
      const served = await completed(after, within('live', httpAction('http://localhost:3000/work')));
      assert.equal(served.result.status, 200);
      const direct = `curl -sf --noproxy '*' -d '{"ref":"by-name"}' http://bare.test/orders`;
      await outputIn(after, 'live', direct);
      assert.equal(shop.of('by-name').sends.length, 1);

      await after.client.cancel('server');
      assert.equal((await endOf(after, 'server')).stoppedFor, 'cancelled');
      assert.equal(await outputIn(after, 'live', 'curl -s 127.0.0.1:3000; echo $?'), '7\n');
      await completed(after, change('live', 'pause'));
      await completed(after, change('live', 'resume'));
      assert.equal(await outputIn(after, 'live', 'cat work starts'), '1\n4\nstarted\n');
      await completed(after, change('live', 'destroy'));
    };
  },

  async 'commands in an environment, which end, leave a child, or are cancelled'({ before }) {
    await completed(before, change('busy', 'create'));
    const commands = { fails: 'exit 7', lingers: 'sleep 1000 &', cancelled: 'sleep 1000' };
    for (const [operationId, end] of Object.entries(commands)) {
      const command = `echo ${operationId} | tee -a runs; ${UNTIL_TOLD}; ${end}`;
      await before.client.submit(shell(command, { operationId, environment: { id: 'busy' } }));
      await hasBegun(before, operationId);
    }
    return async (after) => {
      assert.equal((await after.client.get('fails')).status, 'running');
      assert.equal(await outputIn(after, 'busy', 'touch go; cat runs'), 'fails\nlingers\ncancelled\n');
      const { status, result } = await after.final('fails');
      assert.deepEqual([status, result.exitCode, result.stdout.text], ['failed', 7, 'fails\n']);
      const { background } = await after.final('lingers');
      assert.deepEqual(background.processes, ['sleep 1000']);
      await after.client.cancel('cancelled');
      assert.equal((await after.final('cancelled')).status, 'cancelled');
      assert.equal(await outputIn(after, 'busy', 'cat runs'), 'fails\nlingers\ncancelled\n');
      await completed(after, change('busy', 'destroy'));
      assert.equal((await endOf(after, 'lingers')).running, false);
    };
  },

  async 'a terminal that takes input, a new size and a signal'({ before }) {
    await completed(before, change('typed', 'create'));
    const command = 'trap "exit 9" USR1; echo ready; read line; echo "$line $(stty size)"; sleep 1000 & wait';
    await completed(before, inBackground('typed', 'terminal', command, { tty: true }));
    await hasBegun(before, 'terminal');
    return async (after) => {
      await completed(after, toProcess('terminal', 'resize', { rows: 11, columns: 77 }));
      let { text } = (await completed(after, toProcess('terminal', 'write', { input: 'hi\n' }))).result
        .stdout;
      await eventually('the answer', async () => {
        text += (await completed(after, toProcess('terminal', 'read', { waitMs: 500 }))).result.stdout.text;
        return text.includes('hi 11 77');
      });
      await completed(after, toProcess('terminal', 'signal', { signal: 'SIGUSR1' }));
      assert.equal((await endOf(after, 'terminal')).exitCode, 9);
      await completed(after, change('typed', 'destroy'));
    };
  },

  async 'an interpreter with a running cell'({ before }) {
    await completed(before, change('cells', 'create'));
    const cell = `import os, time
runs = globals().get('runs', 0) + 1
open('begun', 'w').close()
while not os.path.exists('go'): time.sleep(0.1)
runs`;
    await before.client.submit({ ...within('cells', code('python', cell)), operationId: 'cell' });
    await outputIn(before, 'cells', 'until [ -e begun ]; do sleep 0.1; done');
    return async (after) => {
      await outputIn(after, 'cells', 'touch go');
      assert.equal((await after.final('cell')).result.value, 1);
      assert.equal((await completed(after, within('cells', code('python', 'runs + 1')))).result.value, 2);
      await completed(after, change('cells', 'destroy'));
    };
  },

  async 'an environment whose containers stop after the upgrade, as in a reboot'(context) {
    await completed(context.before, change('rebooted', 'create'));
    await outputIn(context.before, 'rebooted', 'echo kept > work');
    await completed(context.before, inBackground('rebooted', 'sleeper', 'sleep 1000'));
    return async (after) => {
      assert.equal(await outputIn(after, 'rebooted', 'cat work'), 'kept\n');
      const running = (await containersOf(context, after, 'sleeper')).filter(
        ({ State }) => State === 'running',
      );
      assert.equal(running.length, 3);
      await Promise.all(running.map(({ Id }) => context.docker.getContainer(Id).kill()));
      assert.equal((await endOf(after, 'sleeper')).running, false);
      assert.equal(await outputIn(after, 'rebooted', 'cat work'), 'kept\n');
      await completed(after, change('rebooted', 'destroy'));
    };
  },
};

/** Once every sandbox is released, only the volume with the agent's runtime may remain. */
export async function assertEngineIsClean(docker) {
  assert.deepEqual(await docker.listContainers({ all: true }), []);
  const { Volumes } = await docker.listVolumes();
  assert.deepEqual(
    Volumes.filter(({ Name }) => !Name.startsWith('writ-agent-')),
    [],
  );
}
