import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Holder } from '../../dist/sandboxes/bubblewrap/holder.js';
import { eventually, isRoot, processesWith } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';

for (const asNobody of [false, true]) {
  const obstacle = asNobody && !isRoot ? 'only root can run a stack as another user' : undefined;
  describeUnless(obstacle, asNobody ? 'as an ordinary user' : 'as the current user', () => {
    const stack = useStack(() => ({ asNobody, config: { sandbox: { provider: 'bubblewrap' } } }));
    const holdersIn = (name) => {
      const folder = join(stack().home, 'sandboxes/bubblewrap', name);
      return readdirSync(folder).map((entry) => new Holder(join(folder, entry)));
    };
    async function run(command, more) {
      const observation = await stack().execute(shell(command, more));
      await stack().released(observation.operationId);
      return observation;
    }
    async function warmUp() {
      await run('echo secret | tee left ~/left /tmp/left /run/left /dev/shm/left');
      const warm = holdersIn('warm');
      expect(warm).toHaveLength(1);
      return { pid: warm[0].pid(), tag: warm[0].tag };
    }
    const rootOf = (pid) => `/proc/${pid}/root/pod`;

    test('a command gets the warm sandbox, which has no earlier files, and which outlives a killed worker', async () => {
      const { pid, tag } = await warmUp();
      const id = await stack().begin(
        'find /workspace ~ /tmp /run /dev/shm -name left; echo go; until [ -e /tmp/done ]; do sleep 0.1; done; echo made > out',
        { artifacts: ['out'] },
      );
      expect(holdersIn('live').map((holder) => holder.pid())).toEqual([pid]);
      await stack().crash('worker');
      expect(holdersIn('live').map((holder) => holder.pid())).toEqual([pid]);
      writeFileSync(`${rootOf(pid)}/tmp/done`, '');
      const { status, result, artifacts } = await stack().final(id);
      expect([status, result.stdout.text]).toEqual(['completed', 'go\n']);
      expect(String(await stack().bytesOf(artifacts.find(({ path }) => path === 'out').uri))).toBe('made\n');
      await stack().released(id);
      await eventually('the holder to go', () => processesWith(tag).length === 0);
    });

    test('an unused one ends with the worker, and the next worker removes its folder', async () => {
      const { tag } = await warmUp();
      expect(processesWith(tag)).not.toEqual([]);
      await stack().crash('worker');
      await eventually('the holder to go', () => processesWith(tag).length === 0);
      expect((await warmUp()).tag).not.toBe(tag);
    });

    test('one that has died is not used', async () => {
      const { pid, tag } = await warmUp();
      process.kill(pid, 'SIGKILL');
      await eventually('the holder to go', () => processesWith(tag).length === 0);
      expect((await run('echo ran')).result.stdout.text).toBe('ran\n');
    });

    test('a smaller disk limit still holds', async () => {
      await warmUp();
      const { error } = await run('head -c 40M /dev/zero > big', { resourceBudget: { diskMb: 16 } });
      expect(error.code).toBe('disk_full');
    });
  });
}
