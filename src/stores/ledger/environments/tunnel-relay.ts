import { randomUUID } from 'node:crypto';
import { Duplex } from 'node:stream';
import { logFailure } from '../../../shared/background-failure.js';
import { type Failure, messageOf, WritError } from '../../../shared/errors.js';
import type { Changes } from '../database/changes.js';
import { type Database, now, timeIn } from '../database/tables.js';

const ANSWER_WITHIN_MS = 15_000;
/** How many chunks a writer may be ahead of its reader. */
const WINDOW = 16;
/** The chunks that mark an orderly end and an abort. Neither can be data, which is non-empty base64. */
const END = '';
const ABORT = '!';

type Side = 'gateway' | 'host';

/** Relays a terminal or a forwarded port through the ledger, since a gateway never connects to a host. */
export class TunnelRelay {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /** The gateway's side. If the host fails to open the tunnel, this throws the host's error. */
  async open(key: string, host: string): Promise<Duplex> {
    const id = randomUUID();
    await this.db.insertInto('tunnels').values({ id, host, operationKey: key, createdAt: now() }).execute();
    this.changes.announce(`tunnels ${host}`);
    const own = this.db.selectFrom('tunnels').select('answer').where('id', '=', id);
    const read = async (): Promise<string | undefined> => (await own.executeTakeFirst())?.answer || undefined;
    const answer = await this.changes.until(id, read, Boolean, { timeoutMs: ANSWER_WITHIN_MS });
    await this.db.deleteFrom('tunnels').where('id', '=', id).execute();
    if (!answer)
      throw new WritError('host_unreachable', `Host ${host} does not answer. See \`writ host ls\`.`);
    const { failure }: { failure?: Failure } = JSON.parse(answer);
    if (failure) throw new WritError(failure.code, failure.message);
    return this.#streamFor(id, 'gateway');
  }

  /** The host's side. Waits for one request, and serves it in the background. */
  async serveNext(
    host: string,
    open: (operationKey: string) => Promise<Duplex>,
    signal: AbortSignal,
  ): Promise<void> {
    const unanswered = this.db
      .selectFrom('tunnels')
      .select(['id', 'operationKey'])
      .where('host', '=', host)
      .where('answer', 'is', null);
    const read = (): Promise<{ id: string; operationKey: string } | undefined> =>
      unanswered.where('createdAt', '>', timeIn(-4 * ANSWER_WITHIN_MS)).executeTakeFirst();
    const asked = await this.changes.until(`tunnels ${host}`, read, Boolean, { signal });
    if (!asked || !(await this.#answer(asked.id, ''))) return;
    this.#serve(asked.id, open(asked.operationKey)).catch(logFailure('Opening a tunnel'));
  }

  async #serve(id: string, opening: Promise<Duplex>): Promise<void> {
    const inside = await opening.catch((error) =>
      error instanceof WritError ? error : new WritError('internal', messageOf(error)),
    );
    if (inside instanceof WritError) {
      await this.#answer(id, JSON.stringify({ failure: inside.failure }));
      return;
    }
    if (!(await this.#answer(id, '{}').catch(logFailure('Opening a tunnel')))) return void inside.destroy();
    const relayed = this.#streamFor(id, 'host');
    inside.pipe(relayed).pipe(inside);
    inside.once('close', () => {
      if (!inside.readableEnded) relayed.destroy();
    });
    relayed.once('close', () => {
      if (!relayed.readableEnded || !relayed.writableFinished) inside.destroy();
    });
  }

  /**
   * Stores the host's answer to a tunnel request. Returns false once the gateway has stopped waiting. An
   * empty answer only marks the request as taken, so that `serveNext` does not serve it twice.
   */
  async #answer(id: string, answer: string): Promise<boolean> {
    const { numUpdatedRows } = await this.db
      .updateTable('tunnels')
      .set({ answer })
      .where('id', '=', id)
      .executeTakeFirst();
    this.changes.announce(id);
    return numUpdatedRows > 0;
  }

  /**
   * One side's stream. Each write becomes a row of `tunnelChunks`, which the other side reads and deletes.
   */
  #streamFor(id: string, side: Side): Duplex {
    const { db, changes } = this;
    const outward = `${id} from ${side}`;
    const inward = `${id} from ${side === 'host' ? 'gateway' : 'host'}`;
    const closed = new AbortController();
    const wait = { signal: closed.signal };
    const chunksOf = (channel: string) =>
      db.selectFrom('tunnelChunks').where('channel', '=', channel).orderBy('sequence');
    let sequence = 0;
    const send = async (base64: string): Promise<void> => {
      await db
        .insertInto('tunnelChunks')
        .values({ channel: outward, sequence: ++sequence, base64, createdAt: now() })
        .execute();
      changes.announce(outward);
    };
    const sendWithBackpressure = async (bytes: Buffer): Promise<void> => {
      await send(bytes.toString('base64'));
      const unread = (): Promise<unknown[]> => chunksOf(outward).select('sequence').execute();
      await changes.until(outward, unread, ({ length }) => length < WINDOW, wait);
    };
    const receive = async (): Promise<void> => {
      const read = (): Promise<{ sequence: number; base64: string }[]> =>
        chunksOf(inward).select(['sequence', 'base64']).execute();
      const chunks = await changes.until(inward, read, ({ length }) => length > 0, wait);
      await db
        .deleteFrom('tunnelChunks')
        .where('channel', '=', inward)
        .where('sequence', '<=', chunks.at(-1)?.sequence ?? 0)
        .execute();
      changes.announce(inward);
      if (chunks.some(({ base64 }) => base64 === ABORT)) return void end.destroy();
      const bytes = Buffer.concat(chunks.map(({ base64 }) => Buffer.from(base64, 'base64')));
      if (bytes.length > 0) end.push(bytes);
      if (chunks.at(-1)?.base64 === END) end.push(null);
    };
    const end: Duplex = new Duplex({
      read: () => void receive().catch((error) => end.destroy(error)),
      write: (bytes, _, done) =>
        void (bytes.length > 0 ? sendWithBackpressure(bytes).then(() => done(), done) : done()),
      final: (done) => void send(END).then(() => done(), done),
      destroy(error, done) {
        closed.abort();
        const isOrderly = end.readableEnded && end.writableFinished;
        const unread = db.deleteFrom('tunnelChunks').where('channel', '=', inward).execute();
        void Promise.allSettled([unread, isOrderly || send(ABORT)]).then(() => done(error));
      },
    });
    return end.on('error', logFailure('A tunnel'));
  }
}
