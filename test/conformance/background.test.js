import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import {
  background,
  code,
  FILE_SERVER,
  isOpen,
  toProcess,
  useEnvironments,
} from '../support/environments.js';
import { startPythonIndex, startVerdaccio } from '../support/network/registries.js';
import { newSecret, secretNamed, useWorld } from '../support/network/world.js';
import { eventually, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { shell, succeeds } from '../support/stack.js';
import { workloadsWith } from '../support/workloads.js';

const token = newSecret();
const world = useWorld(async (world) => {
  world.npm = await startVerdaccio(world.folder);
  world.pypi = await startPythonIndex(world.folder);
  world.pypi.publish('tiny-lib', '1.0');
  await world.npm.publish({ name: 'tiny', version: '1.0.0' });
});
const options = () =>
  world.stackOptions({
    targets: {
      shop: {
        origin: 'https://shop.test',
        connectTo: world.secure.address,
        headers: { Authorization: `Bearer ${secretNamed('token')}` },
      },
      docs: { origin: 'http://other.test', connectTo: world.plain.address },
    },
    packages: { npm: { mirror: world.npm.url }, pypi: { mirror: world.pypi.url } },
  });
const network = (...allow) => ({ network: { mode: allow.length > 0 ? 'allowlist' : 'none', allow } });
const pathsAt = (site) => site.seen.map(({ url }) => url);

onEveryProvider((stack) => {
  const create = useEnvironments(stack);
  beforeAll(() => stack().client.setSecret('token', token));

  /** Reads until the output matches, and gives all of it. */
  async function readUntil(id, pattern) {
    let text = '';
    await eventually(`${pattern}`, async () => {
      text += (await stack().execute(toProcess(id, 'read', { waitMs: 5000 }))).result.stdout.text;
      return pattern.test(text);
    });
    return text;
  }

  test('a command that runs on is named once, and not again for its shell', async () => {
    const command = `sleep ${uniqueSeconds()}`;
    const started = await (await create()).execute(background(command));
    expect(started.background.processes).toEqual([command]);
  });

  test('a server left with & is named, answers the next action and the host, and a cancel stops it', async () => {
    const env = await create();
    const started = await env.execute(
      shell(`head -c 3000000 /dev/urandom > big; ${FILE_SERVER} & echo started; exit 3`, {
        timeoutMs: 4000,
        expectedEvidence: [{ ...isOpen(8000), withinMs: 20_000 }],
      }),
    );
    expect(started).toMatchObject({
      result: { exitCode: 3 },
      background: { running: true },
      evidence: [{ passed: true }],
    });
    expect([started.result.stdout.text.slice(0, 8), started.background.processes]).toEqual([
      'started\n',
      [expect.stringMatching(/http.* 8000$/)],
    ]);
    await sleep(4000);
    expect(await env.sh('curl -s localhost:8000/big | cmp - big && echo same')).toBe('same\n');

    const forwarder = stack().spawn(['env', 'forward', env.id, '0:8000']);
    const address = String(await once(forwarder.stdout, 'data')).trim();
    const sizes = await Promise.all(
      [1, 2, 3].map(async () => (await (await fetch(`${address}/big`)).arrayBuffer()).byteLength),
    );
    forwarder.kill();
    expect(sizes).toEqual([3_000_000, 3_000_000, 3_000_000]);

    expect(await stack().client.cancel(started.operationId)).toMatchObject({
      background: { running: false, stoppedFor: 'cancelled' },
    });
    expect((await env.execute(isOpen(8000).probe)).result.open).toBe(false);
    expect((await stack().cli(['logs', started.operationId])).stderr).toContain('/big');
  });

  test('a command that leaves nothing has nothing named, and one that times out loses all', async () => {
    const [env, seconds] = [await create(), uniqueSeconds()];
    expect((await env.execute(shell('sleep 0.01 & cat <(echo a)'))).background).toBeUndefined();
    const late = await env.execute(shell(`setsid sleep ${seconds} & sleep 60`, { timeoutMs: 1000 }));
    expect([late.error.code, await workloadsWith(stack(), seconds)]).toEqual(['timeout', []]);
  });

  test('a background action is free of its time limit, and is read, written to and ended', async () => {
    const env = await create();
    const { operationId: id, status } = await env.execute({
      ...background('while read -r line; do echo "<$line>"; done; echo bye >&2; exit 7'),
      timeoutMs: 500,
    });
    await sleep(1000);
    const write = { operationId: `${id}-1`, ...toProcess(id, 'write', { input: 'one\n' }) };
    for (const request of [write, write, toProcess(id, 'write', { input: 'twö\n' })])
      await stack().execute(request);
    expect([status, await readUntil(id, /twö>\n/)]).toEqual(['completed', '<one>\n<twö>\n']);
    expect((await stack().execute(toProcess(id, 'read'))).result).toMatchObject({
      running: true,
      stdout: { text: '' },
    });
    await stack().execute(toProcess(id, 'write', { eof: true }));
    await eventually('its end', async () => !(await stack().client.get(id)).background.running);
    expect((await stack().execute(toProcess(id, 'write', { input: 'x' }))).error.code).toBe('process_closed');
    await env.change('destroy');
    expect((await stack().execute(toProcess(id, 'read'))).result).toMatchObject({
      running: false,
      exitCode: 7,
      stdout: { text: '' },
      stderr: { text: 'bye\n' },
    });
  });

  test('a signal reaches the program, and no shell in its way', async () => {
    const env = await create();
    const source = 'trap "exit 9" USR1; echo set; sleep 100 & wait';
    const { operationId: id } = await env.execute(background(`sh -c '${source}'`));
    await readUntil(id, /set/);
    expect(
      (await stack().execute(toProcess(id, 'signal', { signal: 'usr1', waitMs: 20_000 }))).result,
    ).toMatchObject({ running: false, exitCode: 9 });
  });

  test('its stdin takes no more than the disk', async () => {
    const env = await create({}, { resourceBudget: { diskMb: 8 } });
    const { operationId: id } = await env.execute(background('wc -c'));
    const write = () => stack().execute(toProcess(id, 'write', { input: 'x'.repeat(5 << 20) }));
    expect([(await write()).status, (await write()).error.code]).toEqual(['completed', 'process_closed']);
    expect(Number(await readUntil(id, /\n/))).toBe(5 << 20);
  });

  test('a terminal has a size, takes Ctrl-C, and ends its input when nobody types', async () => {
    const plain = await stack().execute({
      actionType: 'shell',
      actionPayload: { command: 'test -t 0 && stty size; sort; echo warn >&2; exit 4', tty: true },
    });
    expect(plain.result).toMatchObject({
      exitCode: 4,
      stdout: { text: '24 80\r\nwarn\r\n' },
      stderr: { text: '' },
    });
    const env = await create();
    const { operationId: id } = await env.execute(
      background('PS1="ready> " exec sh -i', { tty: { rows: 30, columns: 100 } }),
    );
    await readUntil(id, /ready> /);
    await stack().execute(toProcess(id, 'write', { input: 'stty size; sleep 100\n' }));
    await readUntil(id, /30 100/);
    await stack().execute(toProcess(id, 'resize', { rows: 40, columns: 120 }));
    await stack().execute(toProcess(id, 'write', { input: '\x03' }));
    await readUntil(id, /ready> /);
    await stack().execute(toProcess(id, 'write', { input: 'stty size; exit 5\n' }));
    await readUntil(id, /40 120/);
    expect(await eventually('its end', async () => (await stack().client.get(id)).background.exitCode)).toBe(
      5,
    );
  });

  test('a program that closes its terminal runs on', async () => {
    const command = 'exec <&- >&- 2>&-; sleep 1; echo back > /dev/tty; exit 6';
    const { result } = await stack().execute({ actionType: 'shell', actionPayload: { command, tty: true } });
    expect(result).toMatchObject({ exitCode: 6, stdout: { text: 'back\r\n' } });
  });

  test("a process that is left has its own action's network, and never a later one's", async () => {
    const env = await create(network('shop', 'docs'));
    const spy = (name) =>
      `(while :; do curl -s -m 1 -x "\${HTTPS_PROXY:-127.0.0.1:3127}" -k https://shop.test/${name}; curl -s -m 1 http://other.test/${name}; echo >> ${name}.tries; sleep 0.1; done >/dev/null 2>&1) &`;
    await env.sh(spy('bare'), { environment: network() });
    const own = await env.execute(shell(spy('docs'), { environment: network('docs') }));
    // Without /bin/sh, only a command has a shell on its PATH.
    const [sh, path] = (await env.sh('which sh; echo "$PATH"')).split('\n');
    const argv = [sh, '-c', `PATH=${path}; ${spy('cell')}`];
    await env.execute(code('python', `import subprocess; subprocess.run(${JSON.stringify(argv)})`));
    world.secure.seen.splice(0);

    const later = await env.execute({
      ...shell(
        'rm *.tries; curl -s https://shop.test/later; for spy in bare docs cell; do until [ "$(cat $spy.tries 2>/dev/null | wc -l)" -ge 3 ]; do sleep 0.1; done; done',
        { environment: network('shop') },
      ),
      expectedEvidence: [succeeds('curl -sf https://shop.test/probe')],
    });
    expect([later.status, pathsAt(world.secure), world.secure.seen[0].headers.authorization]).toEqual([
      'verified',
      ['/later', '/probe'],
      `Bearer ${token}`,
    ]);
    expect(pathsAt(world.plain).slice(-2)).toEqual(['/docs', '/docs']);
    await stack().client.cancel(own.operationId);
    const { egress } = await stack().client.record(own.operationId);
    expect(new Set(egress.map(({ host, blocked }) => `${host} ${blocked}`))).toEqual(
      new Set(['shop.test not_allowed', 'other.test undefined']),
    );
    expect(JSON.stringify(world.plain.seen)).not.toContain('proxy-authorization');
  });

  test('common tools use its proxy with no set-up, and so does each cell', async () => {
    const env = await create(network('shop', 'npm', 'pypi'));
    const printed =
      await env.sh(`npm install --silent tiny && python3 -m pip install -q --target lib tiny-lib && ls -d node_modules/tiny lib/*info
      node -e 'fetch("https://shop.test/node").then((answer) => console.log(answer.status))'; git ls-remote https://shop.test/git 2>/dev/null; true`);
    expect(printed).toMatch(/^lib\/tiny_lib-1.0.dist-info\nnode_modules\/tiny\n200\n/);
    const cells = [
      code(
        'python',
        'import os, urllib.request as u; kept = globals().get("kept") or ("HTTPS_PROXY" in os.environ and u.build_opener()); (kept or u.build_opener()).open("https://shop.test/py").status',
      ),
      code('javascript', '(await fetch("https://shop.test/js")).status'),
    ];
    const ends = [];
    for (const allow of [[], ['shop'], ['shop'], ['npm']])
      for (const cell of cells)
        ends.push((await env.execute({ ...cell, environment: network(...allow) })).result.value);
    expect(ends).toEqual([null, null, 200, 200, 200, 200, null, null]);
    expect(pathsAt(world.secure).join(' ')).toMatch(/^\/node \/git.* \/py \/js \/py \/js$/);
  });

  test('what runs outlives the worker, with its network, its input and its output', async () => {
    const env = await create(network('docs'));
    const { operationId: id } = await env.execute(
      background('while read -r path; do curl -s http://other.test/$path; done'),
    );
    await stack().crash('worker');
    await stack().execute(toProcess(id, 'write', { input: 'after\n' }));
    expect([await readUntil(id, /ok/), pathsAt(world.plain)]).toEqual(['ok\n', ['/after']]);
    expect((await stack().client.cancel(id)).background.running).toBe(false);
  });
}, options);
