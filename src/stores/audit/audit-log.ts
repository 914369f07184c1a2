import {
  type AuditEntry,
  type AuditFact,
  type AuditLine,
  type ChainEnd,
  textOfEntry,
} from '../../shared/audit.js';
import type { Envelope } from '../../shared/dsse.js';
import { sha256 } from '../../shared/fingerprint.js';
import { asJson } from '../../shared/json.js';
import { compress, decompress } from '../ledger/database/compression.js';
import { type Database, now } from '../ledger/database/tables.js';
import { readReceipt } from './receipts.js';

const AUDIT_PAGE = 1000;

/**
 * Appends an entry to the tenant's audit log. Call this last in the transaction that the entry describes,
 * because it locks the head of the tenant's chain.
 */
export async function appendAudit(db: Database, tenant: string, fact: AuditFact): Promise<ChainEnd> {
  const { sequence, hash: previous } = await db
    .insertInto('auditHeads')
    .values({ tenant, sequence: 1, hash: '' })
    .onConflict((conflict) =>
      conflict.column('tenant').doUpdateSet((head) => ({ sequence: head('auditHeads.sequence', '+', 1) })),
    )
    .returning(['sequence', 'hash'])
    .executeTakeFirstOrThrow();
  // Replace lone surrogates, which a truncated message may end in. Canonical JSON cannot represent them.
  const wellFormed = JSON.parse(
    JSON.stringify(asJson(fact), (_, value) => (typeof value === 'string' ? value.toWellFormed() : value)),
  );
  const entry = textOfEntry({ version: 1, tenant, sequence, at: now(), previous, ...wellFormed });
  const hash = sha256(entry);
  // An entry without an operationId is not compressed, because a restore searches those for revoked tokens.
  const stored = fact.operationId ? compress(entry) : entry;
  await db
    .insertInto('auditEntries')
    .values({ tenant, sequence, hash, entry: stored, operationId: fact.operationId ?? null })
    .execute();
  await db.updateTable('auditHeads').set({ hash }).where('tenant', '=', tenant).execute();
  return { sequence, hash };
}

export async function addCheckpoint(
  db: Database,
  tenant: string,
  sequence: number,
  envelope: Envelope,
): Promise<void> {
  await db
    .insertInto('auditCheckpoints')
    .values({ tenant, sequence, envelope: JSON.stringify(envelope) })
    .onConflict((conflict) => conflict.doNothing())
    .execute();
}

/** Parses a stored document. Returns a damaged one unchanged, so that verification can report the tampering. */
function parseOrKeep<T>(text: string): T {
  try {
    return JSON.parse(decompress(text));
  } catch {
    return text as T;
  }
}

/** A hash chain of audit entries for each tenant. Only a purge removes entries. */
export class AuditLog {
  constructor(private readonly db: Database) {}

  async append(tenant: string, fact: AuditFact): Promise<void> {
    await this.db.transaction().execute((db) => appendAudit(db, tenant, fact));
  }

  async headOf(tenant: string): Promise<ChainEnd> {
    const head = this.db.selectFrom('auditHeads').select(['sequence', 'hash']).where('tenant', '=', tenant);
    return (await head.executeTakeFirst()) ?? { sequence: 0, hash: '' };
  }

  /** Oldest first. `next` is the `after` of the next page. */
  async page(
    tenant: string,
    after: number,
    operationId?: string,
  ): Promise<{ items: AuditLine[]; next?: number }> {
    const rows = await this.db
      .selectFrom('auditEntries as entries')
      .leftJoin('auditCheckpoints as signed', (join) =>
        join.onRef('signed.tenant', '=', 'entries.tenant').onRef('signed.sequence', '=', 'entries.sequence'),
      )
      .select(['entries.sequence', 'entry', 'hash', 'envelope'])
      .where('entries.tenant', '=', tenant)
      .where('entries.sequence', '>', after)
      .where((row) => row.and(operationId === undefined ? [] : [row('operationId', '=', operationId)]))
      .orderBy('entries.sequence')
      .limit(AUDIT_PAGE)
      .execute();
    return {
      items: rows.map(({ entry, hash, envelope }) => ({
        entry: parseOrKeep<AuditEntry>(entry),
        hash,
        checkpoint: envelope ? parseOrKeep<Envelope>(envelope) : undefined,
      })),
      next: rows.length === AUDIT_PAGE ? rows.at(-1)?.sequence : undefined,
    };
  }

  async *linesAfter(tenant: string, sequence: number): AsyncGenerator<AuditLine> {
    for (let after: number | undefined = sequence; after !== undefined; ) {
      const { items, next } = await this.page(tenant, after);
      yield* items;
      after = next;
    }
  }

  async lastCheckpoint(tenant: string): Promise<Envelope | undefined> {
    const row = await this.db
      .selectFrom('auditCheckpoints')
      .select('envelope')
      .where('tenant', '=', tenant)
      .orderBy('sequence', 'desc')
      .limit(1)
      .executeTakeFirst();
    return row && parseOrKeep<Envelope>(row.envelope);
  }

  addCheckpoint(tenant: string, sequence: number, envelope: Envelope): Promise<void> {
    return addCheckpoint(this.db, tenant, sequence, envelope);
  }

  /** The tenants that have a log. With `unsigned`, only those whose last entry has no signed checkpoint. */
  async tenants({ unsigned = false } = {}): Promise<string[]> {
    const rows = await this.db
      .selectFrom('auditHeads as heads')
      .select('tenant')
      .$if(unsigned, (query) =>
        query.where(({ not, exists, selectFrom }) =>
          not(
            exists(
              selectFrom('auditCheckpoints as signed')
                .select('signed.tenant')
                .whereRef('signed.tenant', '=', 'heads.tenant')
                .whereRef('signed.sequence', '=', 'heads.sequence'),
            ),
          ),
        ),
      )
      .execute();
    return rows.map(({ tenant }) => tenant);
  }

  receiptOf(operationKey: string): Promise<Envelope | undefined> {
    return readReceipt(this.db, operationKey);
  }
}
