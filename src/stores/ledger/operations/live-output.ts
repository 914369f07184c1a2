import { limits } from '../../../shared/limits.js';
import type { StreamName } from '../../../shared/observation.js';
import type { OutputChunk } from '../../../shared/record.js';
import type { Changes } from '../database/changes.js';
import { retryThroughOutage } from '../database/outage.js';
import type { Database } from '../database/tables.js';

export type Offsets = Record<StreamName, number>;

/** The latest output of running actions. The full output becomes an artifact when the action ends. */
export class LiveOutput {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /**
   * Stores a chunk of output. Retries while the ledger is down, because an error would fail the step that
   * reads the process's output, and that would close the process's proxy.
   */
  async append(operationKey: string, stream: StreamName, offset: number, bytes: Buffer): Promise<void> {
    const endOffset = offset + bytes.length;
    const content = { endOffset, base64: bytes.toString('base64') };
    const write = async (db: Database): Promise<void> => {
      await db
        .deleteFrom('outputChunks')
        .where((row) => row.and({ operationKey, stream }))
        .where('startOffset', '<', endOffset - limits.liveTailBytes)
        .execute();
      await db
        .insertInto('outputChunks')
        .values({ operationKey, stream, startOffset: offset, ...content })
        // Overwrite an existing chunk: a restarted worker publishes the output from its start again.
        .onConflict((conflict) =>
          conflict.columns(['operationKey', 'stream', 'startOffset']).doUpdateSet(content),
        )
        .execute();
    };
    await retryThroughOutage('Publishing live output', () => this.db.transaction().execute(write));
    this.changes.announce(operationKey);
  }

  /** Chunks that end past the offsets. They may overlap, and may leave a gap. */
  read(operationKey: string, from: Offsets): Promise<OutputChunk[]> {
    return this.db
      .selectFrom('outputChunks')
      .select(['stream', 'startOffset as offset', 'base64'])
      .where('operationKey', '=', operationKey)
      .where((row) =>
        row.or([
          row('stream', '=', 'stdout').and('endOffset', '>', from.stdout),
          row('stream', '=', 'stderr').and('endOffset', '>', from.stderr),
        ]),
      )
      .orderBy('startOffset')
      .execute();
  }

  /** Moves each offset forward, so that at most `bytes` of its stream lie beyond it. */
  async skipToTail(operationKey: string, { stdout, stderr }: Offsets, bytes: number): Promise<Offsets> {
    const ends = await this.db
      .selectFrom('outputChunks')
      .select(({ fn }) => ['stream', fn.max('endOffset').as('end')])
      .where('operationKey', '=', operationKey)
      .groupBy('stream')
      .execute();
    const offsets = { stdout, stderr };
    for (const { stream, end } of ends) offsets[stream] = Math.max(offsets[stream], Number(end) - bytes);
    return offsets;
  }

  async clear(operationKey: string): Promise<void> {
    await this.db.deleteFrom('outputChunks').where('operationKey', '=', operationKey).execute();
  }
}
