import type { EgressEvent } from '../../../shared/network/events.js';
import { batchesOf } from '../database/batches.js';
import type { Database } from '../database/tables.js';

/** The requests that each operation sent through the proxy. An event is updated while its request runs. */
export class EgressEvents {
  constructor(private readonly db: Database) {}

  async save(operationKey: string, events: Map<number, EgressEvent>): Promise<void> {
    const rows = Array.from(events, ([position, event]) => ({
      operationKey,
      position,
      bytes: event.sentBytes + event.receivedBytes,
      event: JSON.stringify(event),
    }));
    await this.db.transaction().execute(async (db) => {
      for (const batch of batchesOf(rows)) {
        await db
          .insertInto('egressEvents')
          .values(batch)
          .onConflict((conflict) =>
            conflict.columns(['operationKey', 'position']).doUpdateSet(({ ref }) => ({
              bytes: ref('excluded.bytes'),
              event: ref('excluded.event'),
            })),
          )
          .execute();
      }
    });
  }

  async ofOperation(operationKey: string): Promise<EgressEvent[]> {
    const rows = await this.db
      .selectFrom('egressEvents')
      .select('event')
      .where('operationKey', '=', operationKey)
      .orderBy('position')
      .execute();
    return rows.map(({ event }) => JSON.parse(event));
  }

  /** How much of the operation's limits its earlier processes and workers have used. */
  async totals(operationKey: string): Promise<{ events: number; bytes: number }> {
    const { last, bytes } = await this.db
      .selectFrom('egressEvents')
      .select(({ fn }) => [fn.max('position').as('last'), fn.sum('bytes').as('bytes')])
      .where('operationKey', '=', operationKey)
      .executeTakeFirstOrThrow();
    return { events: Number(last ?? 0), bytes: Number(bytes ?? 0) };
  }
}
