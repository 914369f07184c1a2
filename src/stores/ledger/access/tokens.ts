import { randomBytes } from 'node:crypto';
import { sha256 } from '../../../shared/fingerprint.js';
import type { Actor, Role, TokenListing } from '../../../shared/record.js';
import { appendAudit } from '../../audit/audit-log.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { markCallDone } from './api-calls.js';

export interface Caller extends Actor {
  tenant: string;
  /**
   * The ids of the token that created this token, of that token's creator, and so on. The owner's token is
   * left out.
   */
  ancestors: string[];
  tokenHash: string;
  /** In a console session that someone else's link opened: who made the link. */
  linkMaker?: Caller;
}

export const TOKEN_BYTES = 32;

export function newToken(secret: Buffer = randomBytes(TOKEN_BYTES)): string {
  return `writ_${secret.toString('base64url')}`;
}

export const actorOf = ({ tokenId, role, name }: Actor): Actor => ({ tokenId, role, name });

const fromRow = (row: Pick<Tables['tokens'], 'sha256' | 'role' | 'name'>): Actor => ({
  tokenId: row.sha256.slice(0, 12),
  role: row.role,
  name: row.name ?? undefined,
});

export async function callerByHash(db: Database, tokenHash: string): Promise<Caller | undefined> {
  const row = await db.selectFrom('tokens').selectAll().where('sha256', '=', tokenHash).executeTakeFirst();
  return (
    row && { ...fromRow(row), tenant: row.tenant, ancestors: JSON.parse(row.ancestors ?? '[]'), tokenHash }
  );
}

/** Bearer tokens of the HTTP API. Only their hashes are kept. */
export class Tokens {
  constructor(private readonly db: Database) {}

  async addOwner(token: string, tenant: string): Promise<void> {
    await this.db
      .insertInto('tokens')
      .values({ sha256: sha256(token), tenant, role: 'owner', createdAt: now() })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  /** Creates a token in the creator's tenant. The same `token` again is a retry, and creates nothing. */
  create(creator: Caller, role: Role, name?: string, token = newToken()): Promise<Actor & { token: string }> {
    const { tenant } = creator;
    const ancestors = JSON.stringify(creator.role === 'owner' ? [] : [...creator.ancestors, creator.tokenId]);
    const row = { sha256: sha256(token), tenant, role, name: name ?? null, ancestors, createdAt: now() };
    return this.db.transaction().execute(async (db) => {
      if (!(await markCallDone(db, tenant, row.sha256))) return { token, ...fromRow(row) };
      await db.insertInto('tokens').values(row).execute();
      await appendAudit(db, tenant, {
        event: 'token.created',
        actor: actorOf(creator),
        details: fromRow(row),
      });
      return { token, ...fromRow(row) };
    });
  }

  find(token: string): Promise<Caller | undefined> {
    return callerByHash(this.db, sha256(token));
  }

  async list(tenant: string): Promise<TokenListing[]> {
    const query = this.db
      .selectFrom('tokens')
      .selectAll()
      .where('tenant', '=', tenant)
      .where('role', '!=', 'owner');
    return (await query.orderBy('createdAt').execute()).map((row) => ({
      ...fromRow(row),
      createdAt: row.createdAt,
    }));
  }

  /** Returns false if the tenant has no token with that id. */
  revoke(tenant: string, tokenId: string, actor?: Actor): Promise<boolean> {
    return this.db.transaction().execute(async (db) => {
      const row = await db
        .deleteFrom('tokens')
        .where('tenant', '=', tenant)
        .where('role', '!=', 'owner')
        .where((row) => row(row.fn('substr', ['sha256', row.lit(1), row.lit(12)]), '=', tokenId))
        .returningAll()
        .executeTakeFirst();
      if (row) await appendAudit(db, tenant, { event: 'token.revoked', actor, details: fromRow(row) });
      return row !== undefined;
    });
  }
}
