import { EventEmitter, once } from 'node:events';
import { Duplex, PassThrough, Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  FRAME_TYPES,
  FrameReader,
  MAX_PAYLOAD_BYTES,
  ProtocolError,
} from '../../dist/guest/protocol/frames.js';
import {
  greetingOf,
  KEY_CHARACTERS,
  NONCE_CHARACTERS,
  TextFinder,
} from '../../dist/guest/protocol/handshake.js';
import { PROTOCOL_VERSION } from '../../dist/guest/protocol/messages.js';
import { MAX_STREAMS, Session } from '../../dist/guest/protocol/session.js';
import { FIRST_WINDOW_BYTES, MAX_WINDOW_BYTES } from '../../dist/guest/protocol/stream.js';
import { Sessions } from '../../dist/guest/sessions.js';
import { AgentConnection } from '../../dist/sandboxes/agent/connection.js';
import {
  chunkSizes,
  frameOf,
  jsonFrameOf,
  patternOf,
  split,
  untilQuiet,
  Wire,
} from '../support/guest/wire.js';

fc.configureGlobal({ seed: 19, numRuns: 200 });
const FEWER_RUNS = { numRuns: 25 };

const someBytes = fc
  .array(fc.oneof(fc.constantFrom(0, 10), fc.nat(255)), { maxLength: 150, size: 'max' })
  .map((all) => Buffer.from(all));
const frames = fc.array(
  fc.record(
    {
      type: fc.constantFrom(...FRAME_TYPES),
      id: fc.integer({ min: 0, max: 2 ** 32 - 1 }),
      payload: someBytes,
    },
    { noNullPrototype: true },
  ),
  { minLength: 1 },
);
const hex = (length) =>
  fc.string({ unit: fc.constantFrom(...'0123456789abcdef'), minLength: length, maxLength: length });
const largeChunkSizes = fc.array(fc.integer({ min: 500, max: 300_000 }), { minLength: 1 });

const encode = (list) => Buffer.concat(list.map(({ type, id, payload }) => frameOf(type, id, payload)));

function decode(chunks) {
  const [reader, found] = [new FrameReader(), []];
  try {
    for (const chunk of chunks)
      for (const { type, id, pieces } of reader.read(chunk))
        found.push({ type, id, payload: Buffer.concat(pieces) });
  } catch (error) {
    return { found, error };
  }
  return { found };
}

/** A worker's session and an agent's, joined by two wires. */
function connect(onStream, sizes) {
  const toAgent = new Wire((chunk) => agent.receive(chunk), sizes);
  const toWorker = new Wire((chunk) => worker.receive(chunk), sizes);
  const worker = new Session({ side: 'worker', transport: toAgent, onStream });
  const agent = new Session({ side: 'agent', transport: toWorker, onStream });
  return { worker, agent, toWorker, quiet: () => untilQuiet(toAgent, toWorker) };
}

/** A worker's session, to which the test speaks in frames of its own. */
const alone = (onStream = () => {}, transport = new Wire(() => {})) =>
  new Session({ side: 'worker', transport, onStream });

test('frames are read as they were written, however the bytes are split', () => {
  fc.assert(
    fc.property(frames, chunkSizes, (list, sizes) => {
      expect(decode(split(encode(list), sizes))).toEqual({ found: list });
    }),
  );
});

test('a reused read buffer leaves requests and data intact, however much a shortcut takes', async () => {
  const takes = fc.array(fc.nat(200_000), { minLength: 1 });
  const property = fc.asyncProperty(largeChunkSizes, takes, async (sizes, amounts) => {
    const [sent, request] = [patternOf(3_000_000), { text: 'x'.repeat(2000) }];
    const [reused, pieces, ends] = [Buffer.alloc(300_000), [], new EventEmitter()];
    const toAgent = new Wire((chunk) => {
      agent.receive(reused.subarray(0, chunk.copy(reused)));
      reused.fill(0, 0, chunk.length);
    }, sizes);
    const onStream = (stream) => {
      stream.shortcut = (bytes) => {
        pieces.push(Buffer.from(bytes.subarray(0, amounts[pieces.length % amounts.length])));
        return pieces.at(-1).length;
      };
      stream.once('end', () => ends.emit('end', stream.request));
      stream.on('data', (chunk) => {
        if (pieces.push(chunk) % 3 > 0) return;
        stream.pause();
        setImmediate(() => stream.resume());
      });
    };
    const transport = new Wire((chunk) => worker.receive(chunk));
    const agent = new Session({ side: 'agent', transport, onStream, areChunksReused: true });
    const worker = new Session({ side: 'worker', transport: toAgent, onStream });
    worker.open(request).end(sent);
    expect([...(await once(ends, 'end')), Buffer.concat(pieces).equals(sent)]).toEqual([request, true]);
  });
  await fc.assert(property, FEWER_RUNS);
});

test('the largest frame passes, and a longer one is refused at its header', () => {
  const frame = frameOf('data', 1, patternOf(MAX_PAYLOAD_BYTES));
  expect(decode([frame]).found[0].payload.equals(patternOf(MAX_PAYLOAD_BYTES))).toBe(true);
  fc.assert(
    fc.property(fc.integer({ min: MAX_PAYLOAD_BYTES + 1, max: 2 ** 32 - 1 }), (length) => {
      frame.writeUInt32BE(length, 5);
      expect(decode([frame.subarray(0, 9)]).error).toBeInstanceOf(ProtocolError);
    }),
  );
});

test('damaged bytes give the same frames and the same error, however they are split', () => {
  fc.assert(
    fc.property(frames, fc.nat(), fc.nat(255), chunkSizes, (list, position, value, sizes) => {
      const bytes = encode(list);
      bytes[position % bytes.length] = value;
      const whole = decode([bytes]);
      expect(decode(split(bytes, sizes))).toEqual(whole);
      if (whole.error) expect(whole.error).toBeInstanceOf(ProtocolError);
    }),
  );
});

test("a new worker's greeting never completes the frame that the last worker left unfinished", () => {
  fc.assert(
    fc.property(frames, hex(NONCE_CHARACTERS), hex(KEY_CHARACTERS), (list, nonce, key) => {
      const [bytes, before] = [encode(list), list.slice(0, -1)];
      for (let cut = encode(before).length; cut < bytes.length; cut++)
        expect(decode([bytes.subarray(0, cut), Buffer.from(greetingOf(nonce, key))]).found.length).toBe(
          before.length,
        );
    }),
  );
});

test('a greeting is found once, after any part of old frames and in any split', () => {
  fc.assert(
    fc.property(frames, fc.nat(), hex(NONCE_CHARACTERS), chunkSizes, (list, cut, nonce, sizes) => {
      const key = patternOf(KEY_CHARACTERS / 2).toString('hex');
      const next = encode(list);
      const bytes = Buffer.concat([
        next.subarray(0, cut % next.length),
        Buffer.from(greetingOf(nonce, key)),
        next,
      ]);
      const finder = new TextFinder(key, NONCE_CHARACTERS);
      const chunks = split(bytes, sizes);
      const results = chunks.map((chunk) => finder.find(chunk));
      expect(results.filter(Boolean)).toHaveLength(1);
      const index = results.findIndex(Boolean);
      expect(String(results[index].before)).toBe(nonce);
      expect(Buffer.concat([results[index].after, ...chunks.slice(index + 1)])).toEqual(next);
    }),
  );
});

test('streams that both sides open at once each carry their own bytes and reply', async () => {
  const length = fc.oneof(fc.nat(20), fc.nat(3 * FIRST_WINDOW_BYTES), fc.constant(FIRST_WINDOW_BYTES));
  const plans = fc.array(
    fc.record({ side: fc.constantFrom('worker', 'agent'), writes: fc.array(length, { maxLength: 3 }) }),
    {
      minLength: 1,
      maxLength: 5,
    },
  );
  await fc.assert(
    fc.asyncProperty(plans, chunkSizes, async (list, sizes) => {
      const pair = connect(
        (stream) => {
          stream.answer(stream.request);
          stream.pipe(stream);
        },
        [...sizes, 1000],
      );
      await Promise.all(
        list.map(async ({ side, writes }, index) => {
          const stream = pair[side].open({ index });
          const parts = writes.map((bytes, part) => patternOf(bytes, 10 * index + part));
          for (const part of parts) stream.write(part);
          expect((await buffer(stream.end())).equals(Buffer.concat(parts))).toBe(true);
          expect(await stream.reply).toEqual({ index });
        }),
      );
      expect([pair.worker.isClosed, pair.agent.isClosed]).toEqual([false, false]);
    }),
    FEWER_RUNS,
  );
});

test('a sender gets at most one window ahead of its reader, and loses nothing by waiting', async () => {
  const sent = patternOf(4 * MAX_WINDOW_BYTES);
  await fc.assert(
    fc.asyncProperty(
      fc.array(fc.integer({ min: 1, max: MAX_WINDOW_BYTES })),
      largeChunkSizes,
      async (reads, sizes) => {
        const { worker, toWorker, quiet } = connect((stream) => stream.end(sent), sizes);
        const stream = worker.open({});
        await quiet();
        expect(toWorker.bytes).toBe(frameOf('data', 1, patternOf(FIRST_WINDOW_BYTES)).length);
        const parts = [];
        for (const bytes of reads) {
          if (stream.readableLength > 0) parts.push(stream.read(Math.min(bytes, stream.readableLength)));
          await quiet();
          expect(stream.readableLength).toBeLessThanOrEqual(MAX_WINDOW_BYTES);
        }
        expect(Buffer.concat([...parts, await buffer(stream)]).equals(sent)).toBe(true);
      },
    ),
    FEWER_RUNS,
  );
});

test('streams that nobody reads, in either direction, hold up no other stream', async () => {
  const sent = patternOf(2 * MAX_WINDOW_BYTES);
  await fc.assert(
    fc.asyncProperty(
      fc.array(fc.constantFrom('worker', 'agent'), { minLength: 1 }),
      largeChunkSizes,
      async (sides, sizes) => {
        const pair = connect((stream) => stream.request.echo && stream.pipe(stream), sizes);
        const stalled = sides.map((side) => pair[side].open({}).end(sent));
        await pair.quiet();
        expect((await buffer(pair.worker.open({ echo: true }).end(sent))).equals(sent)).toBe(true);
        expect(stalled.filter(({ writableFinished, destroyed }) => writableFinished || destroyed)).toEqual(
          [],
        );
      },
    ),
    FEWER_RUNS,
  );
});

test('a reset gives the reader all that was sent before it, and then an error instead of an end', async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.nat(3 * FIRST_WINDOW_BYTES),
      fc.boolean(),
      largeChunkSizes,
      async (length, readsLate, sizes) => {
        const sent = patternOf(length);
        const { worker, quiet } = connect(
          (stream) => stream.write(sent, () => stream.destroy(new Error('gone'))),
          sizes,
        );
        const [stream, parts] = [worker.open({}), []];
        if (readsLate) await quiet();
        const readAll = async () => {
          for await (const part of stream) parts.push(part);
        };
        await expect(readAll()).rejects.toThrow('gone');
        expect(Buffer.concat(parts).equals(sent)).toBe(true);
      },
    ),
    FEWER_RUNS,
  );
});

test('a sender that ignores the window ends the session', async () => {
  await fc.assert(
    fc.asyncProperty(fc.integer({ min: 100, max: MAX_PAYLOAD_BYTES }), async (length) => {
      const session = alone();
      const stream = session.open({});
      for (let sent = 0; sent <= FIRST_WINDOW_BYTES; sent += length)
        session.receive(frameOf('data', 1, Buffer.alloc(length)));
      expect(stream.readableLength).toBeLessThanOrEqual(FIRST_WINDOW_BYTES);
      expect(session.isClosed).toBe(true);
      await expect(stream.reply).rejects.toThrow(ProtocolError);
    }),
    FEWER_RUNS,
  );
});

test('a side that opens streams without end is refused, and cut off if it does not read', async () => {
  let accepted = 0;
  const session = alone(() => accepted++, new Writable({ write() {} }));
  for (let id = 2; !session.isClosed && id < 100 * MAX_STREAMS; id += 2)
    session.receive(jsonFrameOf('open', id, {}));
  expect([accepted, session.isClosed]).toEqual([MAX_STREAMS, true]);
  expect((await session.closed).message).toContain('does not read');
});

test('after any frames at all, closing the session settles every stream and reply', async () => {
  const payload = fc.oneof(
    someBytes,
    fc.json().map((text) => Buffer.from(text)),
    fc.constant(Buffer.alloc(4, 255)),
  );
  const hostile = fc.array(fc.record({ type: fc.constantFrom(...FRAME_TYPES), id: fc.nat(6), payload }), {
    size: 'medium',
  });
  await fc.assert(
    fc.asyncProperty(hostile, chunkSizes, async (list, sizes) => {
      const streams = [];
      const wire = new Wire(() => {});
      const session = alone((stream) => streams.push(stream), wire);
      streams.push(
        session.open({}),
        session.open({}).end().resume(),
        session.open({}).end(patternOf(2 * FIRST_WINDOW_BYTES)),
      );
      for (const chunk of split(encode(list), sizes)) session.receive(chunk);
      await untilQuiet(wire);
      session.close(new Error('The test is over'));
      await Promise.allSettled(streams.map(({ reply }) => reply));
      expect(streams.filter(({ destroyed }) => !destroyed)).toEqual([]);
    }),
  );
});

test('a worker takes over at any byte of the last session, and gets nothing of that session', async () => {
  const key = patternOf(KEY_CHARACTERS / 2).toString('hex');
  await fc.assert(
    fc.asyncProperty(fc.nat(), fc.nat(), chunkSizes, async (sentCut, receivedCut, sizes) => {
      const [input, asked, unread] = [new PassThrough(), [], []];
      let receive = (chunk) => unread.push(chunk);
      const toWorker = new Wire((chunk) => receive(chunk), sizes);
      new Sessions({ key }, (stream) => {
        asked.push(stream.request);
        stream.answer({ version: PROTOCOL_VERSION, bootId: 'same' });
        stream.pipe(stream);
      }).serve(input, toWorker);

      // The old worker dies while it writes, and leaves some of the agent's bytes unread.
      const whole = jsonFrameOf('open', 1, { type: 'whole' });
      const rest = Buffer.concat([
        frameOf('data', 1, patternOf(40)),
        jsonFrameOf('open', 3, { type: 'cut' }),
      ]);
      input.write(Buffer.concat([Buffer.from(greetingOf('0'.repeat(NONCE_CHARACTERS), key)), whole]));
      input.write(rest.subarray(0, sentCut % rest.length));
      await untilQuiet(toWorker);
      const toAgent = new Wire((chunk) => input.write(chunk), sizes);
      const transport = new Duplex({ read() {}, write: (chunk, _, done) => toAgent.write(chunk) && done() });
      const stale = Buffer.concat(unread);
      transport.push(stale.subarray(receivedCut % stale.length));
      receive = (chunk) => transport.push(chunk);

      const connection = await AgentConnection.open(transport, key, 60_000, () => {});
      expect(await buffer(connection.open({ type: 'new' }).end(patternOf(500)))).toEqual(patternOf(500));
      expect(asked.map(({ type }) => type)).toEqual(['whole', 'hello', 'new']);
      connection.close();
    }),
  );
});

test('bytes that arrive one at a time while nobody reads are kept in few buffers, and in order', async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(fc.constantFrom(1, 1, 1, 2, 7, 100), { minLength: 1 }), async (sizes) => {
      const session = alone();
      const stream = session.open({});
      const sent = patternOf(FIRST_WINDOW_BYTES / 4);
      for (const piece of split(sent, sizes)) session.receive(frameOf('data', 1, piece));
      expect(stream.readableBuffer.length).toBeLessThan(40);
      session.receive(frameOf('end', 1));
      expect((await buffer(stream)).equals(sent)).toBe(true);
    }),
    FEWER_RUNS,
  );
});

test('an unread stream keeps none of the large chunks that its small frames came in', () => {
  const session = alone();
  const stream = session.open({});
  const padding = frameOf('data', 99, Buffer.alloc(MAX_PAYLOAD_BYTES));
  for (let count = 0; count < 10; count++)
    session.receive(Buffer.concat([frameOf('data', 1, patternOf(5000)), padding]));
  const held = new Set([...stream.readableBuffer].map((piece) => (piece.data ?? piece).buffer));
  expect([...held].reduce((sum, { byteLength }) => sum + byteLength, 0)).toBeLessThan(FIRST_WINDOW_BYTES);
});

test('resets of one stream do not pile up', () => {
  const session = alone();
  const stream = session.open({});
  session.receive(Buffer.concat([frameOf('data', 1, patternOf(1)), frameOf('end', 1)]));
  for (let count = 0; count < 100; count++) session.receive(jsonFrameOf('reset', 1, {}));
  expect(stream.listenerCount('end')).toBe(1);
});

test("an agent's large request is refused, and never reaches the worker", async () => {
  const requests = [];
  const { agent } = connect((stream) => requests.push(stream.request));
  await expect(agent.call(Array(20_000).fill({}))).rejects.toThrow('too large');
  expect(requests).toEqual([]);
});

test('a reply to its own request, which the worker would keep, ends the session', async () => {
  const session = alone();
  session.receive(Buffer.concat([jsonFrameOf('open', 2, {}), jsonFrameOf('reply', 2, {})]));
  expect(session.isClosed).toBe(true);
  expect(await session.closed).toBeInstanceOf(ProtocolError);
});

test('a stream counts as abandoned from its reset on, while its bytes are still unread', () => {
  const streams = [];
  const onStream = (stream) => streams.push(stream);
  const session = new Session({ side: 'agent', transport: new PassThrough(), onStream });
  session.receive(
    Buffer.concat([jsonFrameOf('open', 1, {}), frameOf('data', 1, Buffer.from('script')), frameOf('end', 1)]),
  );
  const [stream] = streams;
  expect(stream.isAbandoned).toBe(false);
  session.receive(jsonFrameOf('reset', 1, {}));
  expect([stream.isAbandoned, String(stream.read())]).toEqual([true, 'script']);
});
