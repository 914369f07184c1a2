import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { freePort } from '../../dist/local/ports.js';
import { BubblewrapDriver } from '../../dist/sandboxes/bubblewrap/driver.js';
import { SandboxProvider } from '../../dist/sandboxes/provider.js';
import { listenersOf } from '../support/listeners.js';
import { eventually, mustRun, processesWith, uniqueSeconds } from '../support/processes.js';
import { Stack, shell } from '../support/stack.js';

let stack;
beforeEach(() => {
  stack = new Stack();
});
afterEach(() => stack.stop());

test('two ups at once give one stack, on loopback and with owner-only files, and down ends it', async () => {
  const ups = await Promise.all([
    stack.cli(['up']),
    stack.cli(['up']),
    stack.cli(['run', '--collect', 'a', '--', 'echo a | tee a']),
  ]);
  expect(ups.map(({ code }) => code)).toEqual([0, 0, 0]);
  const { pids, temporal } = await stack.refresh();
  await eventually('the release', () => stack.sandboxes().length === 0);
  expect(processesWith(stack.home).sort()).toEqual(Object.values(pids).sort());
  expect(
    new Set(
      Object.values(pids)
        .flatMap(listenersOf)
        .map(({ address }) => address),
    ),
  ).toEqual(new Set(['0100007F']));
  expect((await fetch(temporal.ui)).status).toBe(200);
  expect(await mustRun(['find', stack.home, '!', '-type', 'l', '-perm', '/077'])).toBe('');

  await stack.up();
  expect(stack.status.pids).toEqual(pids);
  expect((await stack.cli(['down'])).code).toBe(0);
  expect(processesWith(stack.home)).toEqual([]);
  expect(await stack.cli(['status'])).toMatchObject({
    code: 125,
    stderr: expect.stringContaining('writ up'),
  });
});

test('a Temporal server killed mid-command is restarted, and the command runs once', async () => {
  await stack.up();
  const seconds = uniqueSeconds(600);
  const id = await stack.begin(`sleep ${seconds} & sleep 0.2; echo once; wait`);
  await stack.crash('temporal');
  process.kill(processesWith(seconds)[0], 'SIGKILL');
  expect(await stack.client.wait(id)).toMatchObject({
    status: 'completed',
    result: { stdout: { text: 'once\n' } },
  });
  expect(stack.markers()).toHaveLength(1);
});

test('after every process is killed, up brings back what was stored', async () => {
  await stack.up();
  const before = await stack.execute(shell('echo kept', { operationId: 'old' }));
  const { keeper, ...others } = stack.status.pids;
  for (const pid of [keeper, ...Object.values(others)]) process.kill(pid, 'SIGKILL');
  await stack.up();
  expect(await stack.execute(shell('echo kept', { operationId: 'old' }))).toEqual(before);
  expect((await stack.bytesOf(before.result.stdout.uri)).toString()).toBe('kept\n');
});

test('a started action whose sandbox vanished is unknown, not "nothing ran"', async () => {
  await stack.up();
  const seconds = uniqueSeconds(600);
  const id = await stack.begin(`sleep ${seconds} & sleep 0.2; echo go; wait`);
  await stack.cli(['down']);
  const stateFolder = join(stack.home, 'sandboxes/bubblewrap');
  await new SandboxProvider(new BubblewrapDriver({ stateFolder })).destroy(stack.sandboxes()[0]);
  rmSync(stateFolder, { recursive: true });
  await stack.up();
  expect(await stack.client.wait(id)).toMatchObject({ status: 'unknown', error: { code: 'sandbox_lost' } });
  expect(processesWith(seconds)).toEqual([]);
});

test('up applies writ.yaml however it was saved, and a broken edit leaves the stack as it is', async () => {
  await stack.up();
  const port = await freePort([]);
  stack.configure(
    `\ufeff# mine\r\ngateway:\r\n  port: ${port} # fixed\r\ntemporal:\r\n  # port: 1\r\nsandbox: { reserveDiskMb: 999999999 }\r\n`,
  );
  await stack.up();
  expect(stack.status.url).toBe(`http://127.0.0.1:${port}`);
  expect(await stack.execute(shell('true'))).toMatchObject({
    status: 'rejected',
    error: { code: 'host_disk_low' },
  });

  stack.configure('sandbox:\n  provder: docker\n');
  expect(await stack.cli(['up'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('sandbox.provder: is an unknown key'),
  });
  await stack.crash('worker');
  expect(await stack.client.list()).toEqual([]);
});

test.each([
  ['recovery.answerWithin', { recovery: { answerWithin: '30d' } }],
  ['artifacts.scanner.timeout', { artifacts: { scanner: { command: ['true'], timeout: '30d' } } }],
])('%s is refused if it is longer than a timer can wait', async (key, config) => {
  stack.configure(config);
  expect(await stack.cli(['up'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`${key}: must be at most 7d`),
  });
});

test('a port that is taken is named, and nothing starts', async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  stack.configure({ gateway: { port: server.address().port } });
  const result = await stack.cli(['up']);
  server.close();
  expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining('gateway.port') });
  expect(processesWith(stack.home)).toEqual([]);
});

test('doctor passes here, and without bubblewrap names it and the line that mends it', async () => {
  expect(await stack.cli(['doctor'])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/[✓!] bubblewrap\n/),
  });
  const { code, stdout } = await stack.cli(['doctor'], { env: { PATH: join(stack.folder, 'empty') } });
  expect(stdout).toMatch(/✗ bubblewrap\n +bubblewrap is not installed\n +to fix: .*bubblewrap/);
  expect(code).toBe(1);
});
