import type { Observation } from '../../../shared/observation.js';
import { lease, underLock } from '../database/locks.js';
import { type Database, now } from '../database/tables.js';
import type { Operation } from '../operations/operation.js';
import { compareAndSet } from '../operations/row-updater.js';
import { UNRELEASED } from '../operations/states.js';
import { basisOfStored } from '../operations/stored-basis.js';

const BATCH = 200;

export interface Blob {
  tenant: string;
  sha256: string;
}

/** Removes old data from the ledger. An expired operation keeps its id, its fingerprint and how it ended. */
export class Retention {
  constructor(private readonly db: Database) {}

  /**
   * Takes the lock that lets only one process remove stored files. With two, the slower could delete a file
   * that was stored again after the faster had deleted it.
   */
  leaseBlobRemoval(holder: string, forMs: number): Promise<boolean> {
    return lease(this.db, 'removal', holder, forMs);
  }

  /**
   * Deletes old approvals, whose requests are as private as an operation's. The audit log keeps the
   * decisions.
   */
  async expireApprovals(before: string): Promise<void> {
    await this.db.deleteFrom('approvals').where('expiresAt', '<', before).execute();
  }

  /**
   * Expires one batch of the operations released before `before`, except those that produced an artifact
   * whose URI is in `needed`. Returns how many were expired.
   */
  expireOperations(before: string, needed: string[]): Promise<number> {
    return underLock(this.db, 'contents', async (db) => {
      const rows = await db
        .selectFrom('operations')
        .select(['key', 'observation'])
        .where('state', '=', 'released')
        .where('releasedAt', '<', before)
        .where('supervisedSince', 'is', null)
        .where('lostWrites', 'is', null)
        // A saga that waits still needs the results of its steps.
        .where((row) =>
          row.or([
            row('parentKey', 'is', null),
            row(
              'parentKey',
              'not in',
              db.selectFrom('operations').select('key').where('state', 'in', UNRELEASED),
            ),
          ]),
        )
        .where(({ not, exists, selectFrom }) =>
          not(
            exists(
              selectFrom('artifacts')
                .select('uri')
                .whereRef('operationKey', '=', 'operations.key')
                .where('uri', 'in', ['', ...needed]),
            ),
          ),
        )
        .limit(BATCH)
        .$narrowType<{ observation: string }>()
        .execute();
      for (const { key, observation } of rows) await expire(db, key, JSON.parse(observation));
      return rows.length;
    });
  }

  /**
   * Expires uploads and snapshots, except snapshots that a template, a volume or an environment depends on. A memory
   * image goes with its snapshot.
   */
  expireUploads(before: string, needed: string[]): Promise<void> {
    return underLock(this.db, 'contents', async (db) => {
      const old = db
        .deleteFrom('artifacts')
        .where('operationKey', 'is', null)
        .where('origin', '!=', 'memory')
        .where('createdAt', '<', before)
        .where('uri', 'not in', ['', ...needed])
        .where('uri', 'not in', db.selectFrom('templates').select('snapshot'))
        .where('uri', 'not in', db.selectFrom('volumes').select('snapshot').where('snapshot', 'is not', null))
        .where(
          'uri',
          'not in',
          db
            .selectFrom('environments')
            .select('snapshot')
            .where('snapshot', 'is not', null)
            .where('heldId', 'is not', null),
        );
      await discardUnused(db, await old.returning(['tenant', 'sha256']).execute());
      const orphans = db
        .deleteFrom('artifacts')
        .where('origin', '=', 'memory')
        .where('path', 'not in', db.selectFrom('artifacts').select('uri').where('origin', '=', 'snapshot'));
      await discardUnused(db, await orphans.returning(['tenant', 'sha256']).execute());
    });
  }

  /** Deletes an artifact now. The next sweep removes its stored file. */
  discard(uri: string): Promise<void> {
    return underLock(this.db, 'contents', (db) => discardArtifact(db, uri));
  }

  /**
   * Deletes short-lived rows. `before` must be so long ago that every submission has its verdict, and no
   * upload is still under way.
   */
  async deleteShortLivedRows(before: string): Promise<void> {
    await this.db.deleteFrom('submissions').where('receivedAt', '<', before).execute();
    for (const table of ['tunnels', 'tunnelChunks'] as const)
      await this.db.deleteFrom(table).where('createdAt', '<', before).execute();
    for (const table of ['routeTrials', 'apiCalls'] as const)
      await this.db.deleteFrom(table).where('at', '<', before).execute();
    await this.db.deleteFrom('discardedBlobs').where('goneAt', '<', before).execute();
  }

  /** One batch of the blobs that no artifact refers to, and that the store still holds. */
  discardedBlobs(): Promise<Blob[]> {
    return this.db
      .selectFrom('discardedBlobs')
      .select(['tenant', 'sha256'])
      .where('goneAt', 'is', null)
      .limit(BATCH)
      .execute();
  }

  async markGone({ tenant, sha256 }: Blob): Promise<void> {
    await this.db
      .updateTable('discardedBlobs')
      .set({ goneAt: now() })
      .where((row) => row.and({ tenant, sha256 }))
      .execute();
  }
}

async function expire(
  db: Database,
  key: string,
  stored: NonNullable<Operation['observation']>,
): Promise<void> {
  const { operationId, runId, status, effect, effectBasis = basisOfStored(stored), error } = stored;
  const summary = 'Its details were removed by retention';
  const observation: Observation = {
    operationId,
    runId,
    status,
    effect,
    effectBasis,
    summary,
    evidence: [],
    artifacts: [],
    blocked: [],
    error: error && { code: error.code, message: `${summary}. Send a new operationId to run it again.` },
  };
  const details = [
    'recoveryToken',
    'manifest',
    'preconditions',
    'baseline',
    'outcome',
    'saving',
    'evidence',
    'recovery',
    'backgroundProcess',
    'lastRead',
    'routing',
    'saga',
  ];
  const cleared = Object.fromEntries(details.map((field) => [field, undefined]));
  await compareAndSet(db, key, 'expire', { ...cleared, progress: undefined, observation, expiredAt: now() });
  await db
    .updateTable('requests')
    .set({ body: '{}', routes: null })
    .where('operationKey', '=', key)
    .execute();
  for (const table of ['phases', 'egressEvents', 'receipts', 'writes'] as const)
    await db.deleteFrom(table).where('operationKey', '=', key).execute();
  const own = db.deleteFrom('artifacts').where('operationKey', '=', key);
  await discardUnused(db, await own.returning(['tenant', 'sha256']).execute());
}

/**
 * Deletes the artifact's row. Its stored file is removed later, unless another artifact has the same bytes.
 */
export async function discardArtifact(db: Database, uri: string): Promise<void> {
  await discardUnused(
    db,
    await db.deleteFrom('artifacts').where('uri', '=', uri).returning(['tenant', 'sha256']).execute(),
  );
}

/** Marks blobs for removal. Equal bytes are stored once, so a blob stays while any artifact refers to it. */
async function discardUnused(db: Database, blobs: Blob[]): Promise<void> {
  for (const { tenant, sha256 } of blobs) {
    const references = db
      .selectFrom('artifacts')
      .select('uri')
      .where((row) => row.and({ tenant, sha256 }));
    if (await references.limit(1).executeTakeFirst()) continue;
    await db
      .insertInto('discardedBlobs')
      .values({ tenant, sha256, goneAt: null })
      .onConflict((conflict) => conflict.columns(['tenant', 'sha256']).doUpdateSet({ goneAt: null }))
      .execute();
  }
}
