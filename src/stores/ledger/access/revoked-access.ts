// A backup still holds the tokens and profiles that were revoked after it was made. A restore reads those revocations
// from the ledger that it replaces, and repeats them in the restored ledger.

import { appendAudit } from '../../audit/audit-log.js';
import type { Database } from '../database/tables.js';
import { type Profile, Profiles } from '../environments/profiles.js';
import { Settings } from '../settings.js';
import { actorOfRow } from './tokens.js';

export interface RevokedAccess {
  installationId?: string;
  tokenIds: Set<string>;
  profiles: Pick<Profile, 'tenant' | 'userId' | 'name' | 'revokedAt'>[];
  purges: { tenant: string; startedAt: string }[];
}

export async function readRevokedAccess(db: Database): Promise<RevokedAccess> {
  // A revoked token's row is deleted, so only the audit log remembers it.
  const entries = await db
    .selectFrom('auditEntries')
    .select('entry')
    .where('operationId', 'is', null)
    .where('entry', 'like', '%"event":"token.revoked"%')
    .execute();
  return {
    installationId: await new Settings(db).get('installationId'),
    tokenIds: new Set(entries.map(({ entry }) => JSON.parse(entry).details.tokenId)),
    profiles: await db
      .selectFrom('profiles')
      .select(['tenant', 'userId', 'name', 'revokedAt'])
      .where('revokedAt', 'is not', null)
      .execute(),
    purges: await db.selectFrom('purges').select(['tenant', 'startedAt']).execute(),
  };
}

/**
 * Revokes again what was revoked after the backup, and the tokens of tenants that were purged since. Returns those
 * tenants, whose data is back. Returns undefined, and changes nothing, if `revoked` is from another installation.
 */
export async function revokeAgain(
  db: Database,
  revoked: RevokedAccess,
  backedUpAt: string,
): Promise<string[] | undefined> {
  if (revoked.installationId !== (await new Settings(db).get('installationId'))) return undefined;
  const purged = revoked.purges
    .filter(({ startedAt }) => startedAt >= backedUpAt)
    .map(({ tenant }) => tenant);

  for (const row of await db.selectFrom('tokens').selectAll().where('role', '!=', 'owner').execute()) {
    const details = actorOfRow(row);
    if (!revoked.tokenIds.has(details.tokenId) && !purged.includes(row.tenant)) continue;
    await db.deleteFrom('tokens').where('sha256', '=', row.sha256).execute();
    await appendAudit(db, row.tenant, { event: 'token.revoked', details });
  }

  const active = db
    .selectFrom('profiles')
    .select(['tenant', 'userId', 'name'])
    .where('revokedAt', 'is', null);
  for (const { tenant, userId, name } of await active.execute()) {
    const isRevoked = revoked.profiles.some(
      (one) =>
        one.tenant === tenant &&
        one.userId === userId &&
        one.name === name &&
        String(one.revokedAt) >= backedUpAt,
    );
    if (!isRevoked) continue;
    const address = { tenant, name, user: userId || undefined };
    await new Profiles(db).revoke(address);
    await appendAudit(db, tenant, { event: 'profile.revoked', details: address });
  }
  return purged;
}
