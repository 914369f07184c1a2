import { type Envelope, payloadOf } from '../../shared/dsse.js';
import { compress, decompress, isPlain } from '../ledger/database/compression.js';
import type { Database } from '../ledger/database/tables.js';

/** Stores two lines: the envelope without its payload, and the decoded payload, since base64 compresses badly. */
export async function saveReceipt(db: Database, operationKey: string, receipt: Envelope): Promise<void> {
  const envelope = compress(`${JSON.stringify({ ...receipt, payload: undefined })}\n${payloadOf(receipt)}`);
  await db.insertInto('receipts').values({ operationKey, envelope }).execute();
}

export async function readReceipt(db: Database, operationKey: string): Promise<Envelope | undefined> {
  const row = await db
    .selectFrom('receipts')
    .select('envelope')
    .where('operationKey', '=', operationKey)
    .executeTakeFirst();
  if (!row) return undefined;
  if (isPlain(row.envelope)) return JSON.parse(row.envelope);
  const [header, payload] = decompress(row.envelope).split('\n') as [string, string];
  const { payloadType, signatures } = JSON.parse(header);
  return { payloadType, payload: Buffer.from(payload).toString('base64'), signatures };
}
