import { mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { FRAME_TYPES } from '../../dist/guest/protocol/frames.js';
import { contentOf } from '../../dist/sandboxes/content.js';
import { listFiles } from '../../dist/sandboxes/transfer.js';
import { MiB } from '../../dist/shared/limits.js';
import { exited, FakeGuest, OUTPUT_MB, reply } from '../support/guest/fake-guest.js';
import { frameOf } from '../support/guest/wire.js';
import { eventually, temporaryFolder } from '../support/processes.js';

const [ID, NAME] = ['box', 'run'];
const SPEC = { program: { argv: ['true'] } };
/** For the tests that wait out the worker's patience. */
const IMPATIENT_MS = 400;

const folder = temporaryFolder('lying-guest');
afterAll(() => rmSync(folder, { recursive: true, force: true }));

async function sandboxWith(lies, answerWithinMs) {
  const guest = new FakeGuest(mkdtempSync(join(folder, 'state-')), lies, answerWithinMs);
  const provider = guest.newWorker();
  await provider.create(ID, {});
  return { guest, provider };
}

async function processWith(lies, spec, answerWithinMs) {
  const { guest, provider } = await sandboxWith(lies, answerWithinMs);
  await provider.start(ID, NAME, { ...SPEC, ...spec });
  return { guest, provider, attached: await provider.attach(ID, NAME) };
}

const silence = (stream) => stream.resume();
const flood = (stream) => {
  const chunk = Buffer.alloc(65_536, 'x');
  const source = new Readable({ read: () => source.push(chunk) });
  source.pipe(stream.once('close', () => source.destroy()));
};

const LIES = {
  silence: () => silence,
  flood: () => flood,
  reply,
  replyAndStayOpen: (value) => (stream) => stream.answer(value),
  replyAndFlood: (value) => (stream) => {
    stream.answer(value);
    flood(stream);
  },
  replyTwice:
    (value) =>
    (stream, { honestly }) => {
      stream.answer(value);
      honestly();
    },
  endWithoutReply: () => (stream) => stream.end().resume(),
  reset: () => (stream) =>
    stream.destroy(Object.assign(new Error('no'.repeat(5000)), { code: 'sandbox_lost' })),
  hangUp:
    () =>
    (_, { socket }) =>
      socket.destroy(),
  openUnasked:
    (value) =>
    (_, { session, honestly }) => {
      for (let count = 0; count < 20; count++) flood(session.open(value));
      honestly();
    },
  sendBytes:
    (_, bytes) =>
    (__, { socket, honestly }) => {
      socket.write(bytes);
      honestly();
    },
};

const number = fc.oneof(fc.nat(300), fc.integer(), fc.double(), fc.constant(2 ** 53));
const values = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }),
  fc.boolean(),
  number,
  number.map(exited),
  fc.constant({ ...exited(0), stoppedFor: 'cancelled' }),
  fc.constant({ kind: 'not_started', reason: 'no\n'.repeat(50_000) }),
  fc.record({ exitCode: number, output: fc.record({ stdout: number, stderr: number }) }),
  fc.record({ version: fc.nat(2), bootId: fc.constantFrom('other', '../../marker', '') }),
  fc.record({
    type: fc.constantFrom('connection', 'query', 'holds'),
    listener: fc.nat(2),
    connection: fc.nat(2),
  }),
);
const rawBytes = fc.oneof(
  fc.uint8Array({ minLength: 1 }),
  fc
    .array(fc.tuple(fc.constantFrom(...FRAME_TYPES), fc.nat(20), values), { minLength: 1 })
    .map((frames) =>
      Buffer.concat(frames.map(([type, id, value]) => frameOf(type, id, Buffer.from(JSON.stringify(value))))),
    ),
);
const REQUESTS =
  'hello start has read write waitForProgram wait commands signal kill forget dial listen'.split(' ');
const liars = fc.dictionary(
  fc.constantFrom(...REQUESTS),
  fc.tuple(fc.constantFrom(...Object.keys(LIES)), values, rawBytes),
  { minKeys: 1, maxKeys: 6, size: 'max' },
);

/** Uses a sandbox as a worker would, and then as the next worker would. Any call may fail, but each must return. */
async function runAgainst(liar, progress) {
  const lies = Object.entries(liar).map(([type, [kind, ...details]]) => [type, LIES[kind](...details)]);
  const { guest, provider } = await sandboxWith(Object.fromEntries(lies), IMPATIENT_MS);
  const attempt = (step, call) => {
    progress.step = step;
    return call().catch((error) => void expect(error).toBeInstanceOf(Error));
  };
  const spec = { ...SPEC, takesInput: true, timeoutMs: 50, stdin: contentOf(Buffer.alloc(200_000)) };
  await attempt('start', () => provider.start(ID, NAME, spec));
  await attempt('start again', () => provider.start(ID, NAME, spec));
  (await attempt('dial', () => provider.dial(ID, 80)))?.destroy();
  await (await attempt('listen', () => provider.listen(ID, 80, (stream) => stream.destroy(), {})))?.close();
  await attempt('signal', async () => (await provider.attach(ID, NAME))?.signal('SIGUSR1'));

  const next = guest.newWorker();
  await attempt('start on the next worker', () => next.start(ID, NAME, spec));
  await attempt('graceful kill', () => next.kill(ID, NAME, 'SIGTERM'));
  progress.step = 'kill';
  await next.kill(ID, NAME);
  const attached = await next.attach(ID, NAME);
  if (attached) {
    const end = await attached.ended();
    expect(['exited', 'lost', 'not_started']).toContain(end.kind);
    expect(JSON.stringify(end).length).toBeLessThan(1000);
    if (end.kind === 'exited') expect(end.exitCode).toBe(end.exitCode & 255);
    for (const stream of ['stdout', 'stderr'])
      expect((await attached.output(stream).stat()).bytes).toBeLessThanOrEqual(OUTPUT_MB * MiB);
  }
  await attempt('start after the end', () => next.start(ID, NAME, spec));
  progress.step = 'destroy';
  await next.destroy(ID);
  expect(await next.list()).toEqual([]);
  expect(guest.count('start')).toBeLessThanOrEqual(1);
}

/** The cases mostly wait, so they run side by side. A crash of the worker would fail the run as an unhandled error. */
async function problemsWith(cases) {
  const problems = await Promise.all(
    cases.map(async (liar) => {
      const progress = {};
      const hang = sleep(50_000, 'it hangs', { ref: false });
      const problem = await Promise.race([runAgainst(liar, progress).catch(String), hang]);
      return problem ? [`${problem}, at "${progress.step}", with ${fc.stringify(liar).slice(0, 1000)}`] : [];
    }),
  );
  return problems.flat();
}

test.each([1, 2, 3])(
  'whatever a guest says, calls return, limits hold and a process starts once (seed %i)',
  async (seed) => {
    expect(await problemsWith(fc.sample(liars, { seed, numRuns: 30 }))).toEqual([]);
  },
);

test('a guest that ignores one kind of request, and never reports an end, is still killed', async () => {
  expect(await problemsWith(REQUESTS.map((type) => ({ wait: ['silence'], [type]: ['silence'] })))).toEqual(
    [],
  );
});

test('an honest guest gives its output and exit code', async () => {
  const { attached, guest } = await processWith({});
  expect(await attached.ended()).toMatchObject({ kind: 'exited', exitCode: 0 });
  expect(await text(await attached.output('stdout').read({ start: 0, end: 5 }))).toBe('hello');
  expect([guest.count('start'), guest.stops]).toEqual([1, 0]);
});

test('endless output is cut at the limit, and the process is killed', async () => {
  const { attached, guest } = await processWith({ read: flood });
  expect(await attached.ended()).toMatchObject({ kind: 'exited', stoppedFor: 'output_limit' });
  expect((await attached.output('stdout').stat()).bytes).toBe(OUTPUT_MB * MiB);
  await eventually('the kill', () => guest.count('kill') > 0);
});

test('a guest that ignores the time limit is stopped, also by the next worker', async () => {
  const { guest } = await processWith({ wait: silence }, { timeoutMs: 50 }, IMPATIENT_MS);
  const attached = await guest.newWorker().attach(ID, NAME);
  expect(await attached.ended(AbortSignal.timeout(30_000))).toMatchObject({ kind: 'lost' });
  expect(guest.stops).toBeGreaterThan(0);
});

test('a kill does not stop a guest while the worker has suspended it, as to save its memory', async () => {
  const { guest } = await processWith({ wait: silence }, {}, IMPATIENT_MS);
  guest.isSuspended = true;
  const killed = guest.newWorker().kill(ID, NAME);
  await sleep(4 * IMPATIENT_MS);
  expect([guest.count('kill') > 0, guest.stops]).toEqual([true, 0]);
  guest.isSuspended = false;
  await killed;
  expect(guest.stops).toBeGreaterThan(0);
});

test('a guest cannot lift the time limit by saying that the program has left children running', async () => {
  const waitForProgram = reply({ exitCode: 0, output: { stdout: 0, stderr: 0 } });
  const { guest, attached } = await processWith(
    { waitForProgram, wait: silence },
    { timeoutMs: 50 },
    IMPATIENT_MS,
  );
  expect(await attached.ended(AbortSignal.timeout(30_000))).toMatchObject({ kind: 'lost' });
  expect(guest.stops).toBeGreaterThan(0);
});

test.each([
  ['has no time limit', {}, {}],
  [
    'has left children running',
    { timeoutMs: 1, lingers: true },
    { waitForProgram: reply({ exitCode: 0, output: { stdout: 0, stderr: 0 } }) },
  ],
])('the worker does not kill a process that %s', async (_, spec, lies) => {
  const { guest, attached } = await processWith({ ...lies, wait: silence }, spec);
  await eventually('the output', async () => (await attached.output('stdout').stat()).bytes > 0);
  await attached.hasEnded();
  const later = performance.now() + 3_600_000;
  const clock = vi.spyOn(performance, 'now').mockReturnValue(later);
  onTestFinished(() => clock.mockRestore());
  guest.agent.disconnect();
  await eventually('a new session', async () => (await attached.hasEnded()) || guest.count('wait') === 2);
  await attached.commands();
  expect([await attached.hasEnded(), guest.count('kill'), guest.stops]).toEqual([false, 0, 0]);
});

test('the time for which a guest cannot be reached does not count against it', async () => {
  const { guest, attached } = await processWith({ wait: silence }, { timeoutMs: 1 });
  guest.isUnreachable = true;
  guest.agent.disconnect();
  await eventually('the outage', () =>
    attached.signal('SIGUSR1').then(
      () => false,
      ({ message }) => /is down/.test(message),
    ),
  );
  for (const until = Date.now() + 600; Date.now() < until; await sleep(20)) await attached.hasEnded();
  const clock = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 3_600_000);
  onTestFinished(() => clock.mockRestore());
  await attached.hasEnded();
  guest.isUnreachable = false;
  await eventually('a new session', async () => (await attached.commands()).length > 0);
  expect([await attached.hasEnded(), guest.count('kill'), guest.stops]).toEqual([false, 0, 0]);
});

test('streams that a guest leaves open do not pile up', async () => {
  const { guest, attached } = await processWith({
    wait: silence,
    waitForProgram: silence,
    commands: (stream) => stream.resume().answer([]),
    read: (stream) => stream.destroy(),
  });
  await eventually('five attempts to follow the process', async () => {
    await attached.commands();
    return guest.count('wait') >= 5;
  });
  expect(guest.agent.streams.size).toBeLessThan(6);
});

test("a tool's endless output is refused", async () => {
  const { provider } = await sandboxWith({ tool: flood });
  await expect(listFiles({ provider, id: ID }, ['.'])).rejects.toMatchObject({ code: 'output_limit' });
});

test('a tool whose output is cut off fails, whatever its exit code', async () => {
  const { guest, provider } = await sandboxWith({
    tool: (stream) => stream.write('half', () => stream.answer({ exitCode: 0, errorText: '' })),
  });
  const { stdout, finished } = await provider.tool(ID, { script: 'tar -c .' });
  const output = text(stdout);
  await provider.dial(ID, 80);
  await provider.dial(ID, 80);
  guest.agent.disconnect();
  expect(await output).toBe('half');
  await expect(finished).rejects.toThrow('has closed');
});

test('a tool that never ends is given up', async () => {
  const { provider } = await sandboxWith({ tool: silence });
  await provider.dial(ID, 80);
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  onTestFinished(() => vi.useRealTimers());
  const { finished } = await provider.tool(ID, { script: 'true' });
  vi.advanceTimersByTime(6 * 3_600_000);
  await expect(finished).rejects.toThrow('in time');
});
