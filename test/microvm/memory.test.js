import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { startHolds } from '../crash/support/holds.js';
import {
  background,
  change,
  code,
  handleOn,
  isOpen,
  newName,
  toProcess,
  useEnvironments,
} from '../support/environments.js';
import { microvmSettings } from '../support/microvm.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, mishaps, startShop } from '../support/targets/shop.js';

const SLOWLY_MS = 120_000;

const shop = useServer(startShop);
const holds = useServer(startHolds);
const stack = useStack(async () => ({
  env: holds.env,
  config: { sandbox: { ...(await microvmSettings()), provider: 'auto' }, targets: shop.targets },
}));
const createWith = useEnvironments(stack);
const create = (environment) => createWith({ persistence: 'memory', ...environment });
const allowing = (...allow) => ({ network: { mode: 'allowlist', allow } });

async function completed(coming) {
  const observation = await coming;
  expect(observation.error, JSON.stringify(observation)).toBeUndefined();
  return observation;
}

async function fork(parent, environment, more) {
  const child = handleOn(stack(), newName());
  const { result } = await completed(parent.change('fork', environment, { as: child.id, ...more }));
  return { ...child, result };
}

const cell = async (env, source) => (await completed(env.execute(code('python', source)))).result;
const begin = async (env, command, more) =>
  (await completed(env.execute({ ...background(command), ...more }))).operationId;

const revokeTicketOf = async (id) =>
  stack().client.revokeTicket((await stack().client.record(id)).ticket.jti);

/** Reads a background process's new output until it matches, and returns it. */
async function readUntil(env, id, pattern) {
  let text = '';
  const look = async () => {
    text += (await completed(env.execute(toProcess(id, 'read', { waitMs: 5000 })))).result.stdout.text;
    return pattern.test(text);
  };
  await eventually(`${pattern}`, look, SLOWLY_MS);
  return text;
}

/** Has a shell that runs in the background run a command, and returns what that printed. */
async function ask(env, id, command) {
  await completed(env.execute(toProcess(id, 'write', { input: `${command}; echo END\n` })));
  return (await readUntil(env, id, /END\n/)).replace('END\n', '');
}

/** Answers each request with how many it has had. The count is only in its memory. */
const COUNTER = `exec python3 -c '
import itertools, socketserver
counts = itertools.count(1)
def answer(client, *_):
    if client.recv(4096): client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % next(counts))
socketserver.TCPServer(("127.0.0.1", 8000), answer).serve_forever()'`;
const countOf = async (env) =>
  Number((await completed(env.execute(httpAction('http://localhost:8000/')))).result.body);

test('a variable and a server survive a pause, a restart and a fork, after which the copies diverge', async () => {
  const parent = await create({
    start: `echo x >> starts; ${COUNTER}`,
    readiness: [{ ...isOpen(8000), withinMs: SLOWLY_MS }],
  });
  expect(parent.created.result.manifest.provider).toBe('microvm');
  await cell(parent, 'import os, time; numbers = [1]');
  expect(await countOf(parent)).toBe(1);

  await completed(parent.change('pause'));
  expect((await stack().client.get(parent.created.operationId)).background).toMatchObject({
    running: false,
    stoppedFor: 'paused',
  });
  await eventually(
    'the VM to go',
    () => readdirSync(join(stack().home, 'sandboxes/microvm/live')).length === 0,
  );
  await stack().cli(['down']);
  await stack().up();
  const resumed = await completed(parent.change('resume'));
  expect(resumed.result).toMatchObject({ drift: [], carried: [{ startedBy: parent.created.operationId }] });
  expect(await countOf(parent)).toBe(2);

  const child = await fork(parent);
  const drawn = [];
  for (const [env, number] of [
    [parent, 2],
    [child, 3],
  ]) {
    const before = Date.now();
    const { value, fresh } = await cell(
      env,
      `numbers.append(${number}); [numbers, os.urandom(16).hex(), time.time() * 1000]`,
    );
    expect([value[0], fresh]).toEqual([[1, number], false]);
    expect(value[2]).toBeGreaterThan(before - 1000);
    expect(value[2]).toBeLessThan(Date.now() + 1000);
    drawn.push(value[1]);
  }
  expect(drawn[0]).not.toBe(drawn[1]);
  expect([await countOf(child), await countOf(child), await countOf(parent)]).toEqual([3, 4, 3]);
  expect(await child.sh('cat starts')).toBe('x\n');
});

test('each copy of a background process is read, written to, signalled and cancelled by itself', async () => {
  const parent = await create();
  const [id, doomed] = [await begin(parent, 'exec sh'), await begin(parent, 'exec sleep 1001')];
  expect(await ask(parent, id, "word=before; trap 'word=signalled' USR1; echo $word")).toBe('before\n');
  const revoked = await begin(parent, 'exec sleep 1002');
  await completed(parent.change('pause'));
  await stack().client.cancel(doomed);
  await revokeTicketOf(revoked);
  const child = await fork(parent);
  await completed(parent.change('resume'));

  const [{ operationId: copy }] = child.result.carried;
  expect((await child.view()).background).toMatchObject([{ operationId: copy, startedBy: id }]);
  expect(await parent.sh('pgrep -c sleep || :')).toBe('0\n');
  await completed(child.execute(toProcess(copy, 'signal', { signal: 'SIGUSR1' })));
  expect([await ask(parent, id, 'echo $word'), await ask(child, id, 'echo $word')]).toEqual([
    'before\n',
    'signalled\n',
  ]);
  expect((await stack().client.get(id)).background).toMatchObject({
    running: true,
    continuedAs: expect.any(String),
  });

  expect((await stack().client.cancel(id)).background).toMatchObject({
    running: false,
    stoppedFor: 'cancelled',
  });
  expect((await stack().cli(['logs', id])).stdout).toBe('before\nEND\nbefore\nEND\n');
  expect(await ask(child, copy, 'echo alive')).toBe('alive\n');
  expect((await stack().client.cancel(copy)).background.running).toBe(false);
  expect((await stack().cli(['audit', 'verify'])).code).toBe(0);
});

test('a command and a cell that are running at a fork go on only in the parent', async () => {
  const parent = await create();
  const wait = 'touch $0.began; until [ -e go ]; do sleep 0.5; done; echo x >> $0.ran';
  const running = [
    shell(`sh -c '${wait}' command`),
    code('python', `import os; os.system("sh -c '${wait}' cell")`),
  ];
  const outcomes = running.map((request) => parent.execute({ ...request, timeoutMs: 500_000 }));
  await parent.sh('until [ -e command.began -a -e cell.began ]; do sleep 0.5; done', {
    timeoutMs: SLOWLY_MS,
  });
  const child = await fork(parent);
  await parent.sh('touch go');
  await Promise.all(outcomes.map(completed));
  expect(await parent.sh('cat *.ran')).toBe('x\nx\n');
  expect(await child.sh('touch go; sleep 3; ls')).toBe('cell.began\ncommand.began\ngo\n');
  expect((await cell(child, '1')).fresh).toBe(true);
});

describe('the network of a restored process', () => {
  const statusOf = (target) => `curl -s -o /dev/null -w '%{http_code} ' http://${target}.test/orders?ref=x`;
  const probe = ['bare', 'keyed', 'settled'].map(statusOf).join('; ');

  test("is that of the new ticket, and no wider than the process's own", async () => {
    const env = await create(allowing('bare', 'keyed', 'settled'));
    const wide = await begin(env, 'exec sh');
    const narrow = await begin(env, 'exec sh', { environment: allowing('bare', 'settled') });
    await completed(env.change('pause'));
    const { operationId } = await completed(env.change('resume', allowing('bare', 'keyed')));
    await revokeTicketOf(wide);
    await stack().crash('worker');
    expect([await ask(env, wide, probe), await ask(env, narrow, probe)]).toEqual([
      '200 200 403 ',
      '200 403 403 ',
    ]);
    await revokeTicketOf(operationId);
    await expect.poll(async () => (await env.view()).background).toEqual([]);
  });
});

describe('a write that is under way', () => {
  /** Starts a client that retries a lost write, and returns once the shop has the write and is holding its answer. */
  async function beginWrite(env, target) {
    const ref = newId();
    let answer;
    const mayAnswer = new Promise((resolve) => {
      answer = resolve;
    });
    shop.of(ref).plan.push(async (send) => {
      send.apply();
      await mayAnswer;
      mishaps.none(send);
    });
    const flags = '-s --retry 5 --retry-delay 1 --retry-all-errors';
    const id = await begin(
      env,
      `curl ${flags} http://${target}.test/orders -d '{"ref":"${ref}"}'; echo END; exec sh`,
    );
    await eventually('the write', () => shop.of(ref).sends.length === 1, SLOWLY_MS);
    return { id, book: shop.of(ref), answer };
  }

  test('at a fork is answered in the parent, and not sent again by the child', async () => {
    const parent = await create(allowing('bare', 'keyed'));
    const [bare, keyed] = [await beginWrite(parent, 'bare'), await beginWrite(parent, 'keyed')];
    const child = await fork(parent);
    bare.answer();
    keyed.answer();
    const copy = child.result.carried.find(({ startedBy }) => startedBy === bare.id).operationId;
    expect(await readUntil(parent, bare.id, /END/)).toContain('"paid"');
    expect(await readUntil(child, bare.id, /END/)).toContain(`writ resolve ${copy}`);
    expect(bare.book.sends).toHaveLength(1);
    expect(await stack().client.get(copy)).toMatchObject({
      status: 'unknown',
      writesInDoubt: [{ target: 'bare' }],
    });
    expect((await stack().client.get(bare.id)).status).toBe('completed');

    // A target with idempotency keys gets the retry under the first key.
    expect(await readUntil(child, keyed.id, /END/)).toContain('"paid"');
    expect([keyed.book.orders.length, keyed.book.sends.map(({ key }) => key)]).toEqual([
      1,
      Array(2).fill(keyed.book.sends[0].key),
    ]);

    const another = `curl -s http://bare.test/orders -d '{"ref":"${newId()}"}'`;
    expect(await ask(child, copy, another)).toContain('write_in_doubt');
    await stack().client.resolve(copy, { effect: 'applied', reason: 'The parent has the order' });
    expect(await ask(child, copy, another)).toContain('"paid"');
  });

  test('at a pause is sent again by no copy, even once the original has been resolved', async () => {
    const parent = await create(allowing('bare'));
    const { id, book } = await beginWrite(parent, 'bare');
    await completed(parent.change('pause'));
    expect((await stack().client.get(id)).status).toBe('unknown');
    await stack().client.resolve(id, { effect: 'applied', reason: 'The shop has the order' });
    const child = await fork(parent);
    await completed(parent.change('resume'));
    for (const env of [parent, child]) expect(await readUntil(env, id, /END/)).toContain('write_in_doubt');
    expect(book.sends).toHaveLength(1);
  });
});

test("a snapshot's processes start a new environment, and do not repeat what the original has written since", async () => {
  const original = await create(allowing('bare'));
  const ref = newId();
  const id = await begin(
    original,
    `until [ -e go ]; do sleep 1; done; curl -s http://bare.test/orders -d '{"ref":"${ref}"}'; echo END`,
  );
  const { snapshot } = (await completed(original.change('snapshot'))).result;
  await original.sh('touch go');
  expect(await readUntil(original, id, /END/)).toContain('"paid"');
  await completed(original.change('destroy', {}, { discard: true }));

  const guarded = change(undefined, 'create', {
    persistence: 'memory',
    workspace: { snapshot, readOnly: ['**'] },
  });
  expect((await stack().execute(guarded)).error).toMatchObject({ code: 'memory_unavailable' });

  const copy = await create({ ...allowing('bare'), workspace: { snapshot, files: { go: '' } } });
  expect(await readUntil(copy, id, /END/)).toContain('write_in_doubt');
  expect(shop.of(ref).sends).toHaveLength(1);
});

test('an image that cannot be restored says so, is never handed out, and leaves the files', async () => {
  const env = await create();
  await env.sh('echo kept > file; sleep 1000 &');
  const { snapshot } = (await completed(env.change('pause'))).result;
  const imageId = createHash('sha256')
    .update(JSON.stringify([snapshot, 'memory', snapshot]))
    .digest('hex')
    .slice(0, 32);
  await expect(stack().client.download(`artifact://local/${imageId}`)).rejects.toMatchObject({
    code: 'forbidden',
  });
  const unavailable = (why) => ({
    status: 'failed',
    effect: 'none',
    error: { code: 'memory_unavailable', message: expect.stringMatching(why) },
  });

  expect(await stack().json(['env', 'resume', env.id, '--disk', '777'])).toMatchObject(
    unavailable(`diskMb .* 777.*writ env resume ${env.id} --files-only`),
  );
  // A copy of the snapshot is the caller's own data, so it leads to no image.
  const { uri } = (await stack().http('POST', '/v1/artifacts', await stack().bytesOf(snapshot))).body;
  expect(
    await stack().execute(
      change(undefined, 'create', { persistence: 'memory', workspace: { snapshot: uri } }),
    ),
  ).toMatchObject(unavailable('no image'));
  const elsewhere = await stack().execute(shell('cat file', { environment: { workspace: { snapshot } } }));
  expect(elsewhere.result.stdout.text).toBe('kept\n');

  const blobs = readdirSync(join(stack().home, 'artifacts'), { recursive: true, withFileTypes: true }).filter(
    (entry) => entry.isFile(),
  );
  const name = (await env.view()).workspaceId.replace('ws-', '');
  const image = blobs
    .map((entry) => join(entry.parentPath, entry.name))
    .find((path) => readFileSync(path).subarray(0, 2000).includes(`"environmentKey":"${name}"`));
  const bytes = readFileSync(image);
  expect(bytes.length).toBeLessThan(150 * 2 ** 20);
  bytes[bytes.length >> 1] ^= 1;
  writeFileSync(image, bytes);
  expect(await env.change('resume')).toMatchObject(unavailable('damaged'));
  expect((await env.view()).state).toBe('paused');

  const resumed = await stack().json(['env', 'resume', env.id, '--files-only']);
  expect([resumed.status, resumed.result.carried]).toEqual(['completed', undefined]);
  expect(await env.sh('cat file; pgrep -c sleep || :')).toBe('kept\n0\n');
  await stack().cli(['sweep']);
  expect(() => readFileSync(image)).toThrow('ENOENT');
});

test('an environment that has been idle too long keeps its variables and its volume', async () => {
  const env = await create({ idleSeconds: 15, volumes: { [newName()]: 'cache' } });
  await cell(env, 'log = open("cache/log", "w", buffering=1); log.write("before\\n")');
  await expect.poll(() => env.view()).toMatchObject({ state: 'destroyed', endedFor: 'idle' });
  await completed(env.change('resume', { idleSeconds: 3600 }));
  expect((await cell(env, 'log.write("after\\n"); open("cache/log").read()')).value).toBe('before\nafter\n');
});

describe('when the worker is killed', () => {
  const isFrozen = () =>
    readdirSync(join(stack().home, 'sandboxes/microvm/live'), { recursive: true }).some((path) =>
      path.endsWith('/saved/memory'),
    );

  test('in the middle of each step, the process is neither lost nor doubled', async () => {
    const parent = await create();
    const id = await begin(parent, 'exec sh');
    await ask(parent, id, 'word=kept');
    const child = handleOn(stack(), newName());
    const steps = [
      [change(parent.id, 'snapshot'), 'saving'],
      [change(parent.id, 'pause'), 'saving'],
      [change(parent.id, 'resume'), 'execute.after-answer'],
      [change(parent.id, 'fork', {}, { as: child.id }), 'prepare.after-create'],
    ];
    for (const [request, point] of steps) {
      const operationId = newId();
      holds.holdAt(point, operationId);
      await stack().client.submit({ ...request, operationId });
      await eventually(
        point,
        point === 'saving' ? isFrozen : () => holds.isHeld(point, operationId),
        SLOWLY_MS,
      );
      await stack().crash('worker');
      holds.letGo();
      await completed(stack().final(operationId, 2 * SLOWLY_MS));
    }
    for (const env of [parent, child]) {
      expect((await env.view()).background).toHaveLength(1);
      expect(await ask(env, id, 'echo $word')).toBe('kept\n');
    }
  });
});
