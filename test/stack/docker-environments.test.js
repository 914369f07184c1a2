// All the processes of a container have one user and one PID namespace. These tests cover what must hold even so.

import { randomUUID } from 'node:crypto';
import { expect, inject, test } from 'vitest';
import { dockerObstacle, dockerSettings } from '../support/docker-engine.js';
import { background, change, code, toProcess, useEnvironments, WAYS_IN } from '../support/environments.js';
import { allowing, useWorld } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { files, shell } from '../support/stack.js';

describeUnless(dockerObstacle(), 'a persistent environment on Docker', () => {
  const world = useWorld();
  const stack = useStack(() => {
    const connectTo = world.plain.address;
    const { env, config } = world.stackOptions({
      targets: {
        shop: { origin: 'http://shop.test', connectTo },
        bank: { origin: 'http://bank.test', connectTo, risk: { write: 'high' } },
      },
    });
    return { env, config: { ...config, sandbox: dockerSettings(inject('dockerSocket')) } };
  });
  const create = useEnvironments(stack);
  const network = (...allow) => ({ network: { mode: 'allowlist', allow } });
  const offline = { environment: { network: { mode: 'none' } } };

  test("an action can list and signal another's processes, and can look into only its own", async () => {
    const env = await create({ workspace: { files: { 'ways-in.py': WAYS_IN } } });
    const { operationId } = await env.execute(background('echo $$ > first; exec sleep 1000'));
    await env.execute(background('echo $$ > second; exec sleep 1000'));
    const interpreter = (await env.execute(code('python', 'import os; os.getpid()'))).result.value;
    await env.sh('until [ -s first ] && [ -s second ]; do sleep 0.05; done');
    const look = (pid) => env.sh(`python3 ways-in.py ${pid}`);
    expect([await look('$(cat first)'), await look('$(cat second)'), await look(interpreter)]).toEqual([
      '',
      '',
      '',
    ]);
    expect(await env.sh('sleep 1000 & python3 ways-in.py $!; kill $!')).toMatch(/environ\nfd\/1\n$/);

    // A process that was there first cannot look into a later one either.
    const watcher =
      'until [ -s later ]; do sleep 0.05; done; python3 ways-in.py $(cat later) > seen; touch done';
    await env.sh('kill $(cat first)');
    await eventually('its end', async () => !(await stack().client.get(operationId)).background.running);
    await env.execute(background(watcher));
    expect(await env.sh('echo $$ > later; until [ -e done ]; do sleep 0.05; done; cat seen')).toBe('');
  });

  test("an action's terminal, command and input are closed to the others", async () => {
    const env = await create();
    const typed = 'tty > name; echo own > /dev/stdout; sleep 1000';
    const { operationId } = await env.execute(background(typed, { tty: true }));
    await env.execute(background('cat > copy; sleep 1000', { stdin: 'private-input' }));
    const look = `until [ -s name ] && [ -s copy ]; do sleep 0.05; done
      (echo forged > $(cat name)) 2>/dev/null || echo closed; grep -rls 'private-[i]nput' /.writ; rm name copy`;
    expect(await env.sh(look)).toBe('closed\n');
    const { result } = await stack().execute(toProcess(operationId, 'read', { waitMs: 5000 }));
    expect(result.stdout.text).toBe('own\r\n');
  });

  test('an action alone has the group 1000, and one beside another still has its network and the files', async () => {
    const env = await create(network('shop'));
    expect(await env.sh('id -G; umask 077; echo 1 > private; sleep 1000 &')).toBe('1000\n');
    expect(await env.sh('id -G; echo 2 >> private; cat private; curl -s http://shop.test/beside')).toMatch(
      /^61000\n1\n2\n/,
    );
    expect(world.plain.seen.map(({ url }) => url)).toEqual(['/beside']);
  });

  test("SIGUSR1 does not hand out a JavaScript interpreter's inspector", async () => {
    const env = await create();
    const { value } = (await env.execute(code('javascript', 'process.pid'))).result;
    const ask = `kill -USR1 ${value}; until curl -s -o /dev/null 127.0.0.1:9229; do sleep 0.05; done
      curl -s -w '%{http_code}' 127.0.0.1:9229/json/list`;
    expect(await env.sh(ask)).toBe('404');
  });

  test('an action that needs an approval is refused before anyone is asked, and runs in a one-off sandbox', async () => {
    const approved = async (draft) => {
      const request = { ...draft, operationId: randomUUID() };
      await stack().client.approvals.approve((await stack().execute(request)).error.approvalId);
      return stack().execute(request);
    };
    await approved(change('risky', 'create', network('bank')));
    const within = (request) => ({ ...request, environment: { id: 'risky', ...request.environment } });
    await stack().execute(within(shell('echo 7 > amount', offline)));
    const pay = 'curl -s -d @amount http://bank.test/pay';
    const refused = [
      ...[shell(pay), code('python', '1'), files({ op: 'remove', path: 'amount' })].map(within),
      change(undefined, 'create', { ...network('bank'), start: pay }),
    ];
    for (const request of refused)
      expect(await stack().execute(request)).toMatchObject({
        status: 'rejected',
        error: { code: 'isolation_unavailable', message: expect.stringContaining('needs an approval') },
      });
    const pending = (await stack().client.approvals.list()).filter(({ state }) => state === 'pending');
    expect([pending, world.plain.seen]).toEqual([[], []]);

    const { snapshot } = (await stack().execute(change('risky', 'snapshot'))).result;
    const paid = await approved(allowing(['bank'], pay, { environment: { workspace: { snapshot } } }));
    expect([paid.status, world.plain.seen.map(({ body }) => String(body))]).toEqual(['completed', ['7']]);
  });
});
