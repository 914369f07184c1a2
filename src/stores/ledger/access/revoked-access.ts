// A backup still holds the tokens and profiles that were revoked after it was made. A restore reads those revocations
// from the ledger that it replaces, and repeats them in the restored ledger.

import type { ProfileAddress } from '../../../shared/profile.js';
import type { Database } from '../database/tables.js';
import type { Ledger } from '../ledger.js';
import { Settings } from '../settings.js';

export interface RevokedAccess {
  installationId?: string;
  tokenIds: Set<string>;
  profiles: ProfileAddress[];
  purgedTenants: string[];
}

/** Reads every revoked token, and the profiles and tenants that were revoked or purged since the backup. */
export async function readRevokedAccess(db: Database, backedUpAt: string): Promise<RevokedAccess> {
  // A revoked token's row is deleted, so only the audit log remembers it.
  const entries = await db
    .selectFrom('auditEntries')
    .select('entry')
    .where('operationId', 'is', null)
    .where('entry', 'like', '%"event":"token.revoked"%')
    .execute();
  const profiles = await db
    .selectFrom('profiles')
    .select(['tenant', 'userId', 'name'])
    .where('revokedAt', '>=', backedUpAt)
    .execute();
  const purges = await db
    .selectFrom('purges')
    .select('tenant')
    .where('startedAt', '>=', backedUpAt)
    .execute();
  return {
    installationId: await new Settings(db).get('installationId'),
    tokenIds: new Set(entries.map(({ entry }) => JSON.parse(entry).details.tokenId)),
    profiles: profiles.map(({ tenant, userId, name }) => ({ tenant, name, user: userId || undefined })),
    purgedTenants: purges.map(({ tenant }) => tenant),
  };
}

/** Repeats the revocations in a restored ledger, and revokes every token of the purged tenants. */
export async function revokeAgain(
  { tokens, profiles, audit, consoleSessions }: Ledger,
  revoked: RevokedAccess,
): Promise<void> {
  // The backup may hold a link that has since been used, or a session that has logged out.
  await consoleSessions.endAll();
  for (const tenant of await audit.tenants()) {
    const isPurged = revoked.purgedTenants.includes(tenant);
    for (const { tokenId } of await tokens.list(tenant))
      if (isPurged || revoked.tokenIds.has(tokenId)) await tokens.revoke(tenant, tokenId);
  }
  for (const address of revoked.profiles) {
    const restored = (await profiles.list(address.tenant)).find(
      ({ name, user }) => name === address.name && user === address.user,
    );
    if (!restored || restored.state === 'revoked') continue;
    await profiles.revoke(address);
    await audit.append(address.tenant, { event: 'profile.revoked', details: address });
  }
}
