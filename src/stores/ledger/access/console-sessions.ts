import { randomBytes } from 'node:crypto';
import { sha256 } from '../../../shared/fingerprint.js';
import { appendAudit } from '../../audit/audit-log.js';
import { type Database, now, type Tables, timeIn } from '../database/tables.js';
import { actorOf, type Caller, callerByHash } from './tokens.js';

const HOUR_MS = 3_600_000;
const SESSION_MS = 12 * HOUR_MS;
/** A caller's own link is opened at once. A link for someone else has to reach that person first. */
const OWN_LINK_MS = 15 * 60_000;
const APPROVER_LINK_MS = 24 * HOUR_MS;

type Row = Tables['consoleSessions'];
type Holder = Pick<Row, 'tenant' | 'tokenHash' | 'makerHash'>;

export interface LoginSecret {
  secret: string;
  expiresAt: string;
}

async function insert(db: Database, kind: Row['kind'], holder: Holder, forMs: number): Promise<LoginSecret> {
  const secret = randomBytes(32).toString('base64url');
  const expiresAt = timeIn(forMs);
  await db
    .insertInto('consoleSessions')
    .values({ ...holder, sha256: sha256(secret), kind, expiresAt })
    .execute();
  return { secret, expiresAt };
}

/** Undefined once the holder's token is revoked, or the token that made the holder's link. */
async function callerOf(db: Database, { tenant, tokenHash, makerHash }: Holder): Promise<Caller | undefined> {
  const caller = await callerByHash(db, tokenHash);
  if (!caller || !makerHash) return caller && { ...caller, tenant };
  const linkMaker = await callerByHash(db, makerHash);
  return linkMaker && { ...caller, tenant, linkMaker };
}

async function open(db: Database, holder: Holder, by: 'link' | 'token'): Promise<LoginSecret | undefined> {
  const caller = await callerOf(db, holder);
  if (!caller) return undefined;
  const details = { by, linkMadeBy: caller.linkMaker && actorOf(caller.linkMaker) };
  await appendAudit(db, caller.tenant, { event: 'console.logged_in', actor: actorOf(caller), details });
  return insert(db, 'session', holder, SESSION_MS);
}

/**
 * The console's one-time login links and its sessions. Each stands for an API token, and ends with that token.
 * Only the hashes of their secrets are kept.
 */
export class ConsoleSessions {
  constructor(private readonly db: Database) {}

  /** Creates a link that logs in as `maker`, or as `approver` if that is given. */
  createLink(maker: Caller, approver?: Caller): Promise<LoginSecret> {
    const { tenant } = maker;
    const { tokenHash } = approver ?? maker;
    const holder = { tenant, tokenHash, makerHash: approver ? maker.tokenHash : null };
    return this.db.transaction().execute(async (db) => {
      const link = await insert(db, 'link', holder, approver ? APPROVER_LINK_MS : OWN_LINK_MS);
      const details = { for: actorOf(approver ?? maker), expiresAt: link.expiresAt };
      await appendAudit(db, tenant, { event: 'console.link_created', actor: actorOf(maker), details });
      return link;
    });
  }

  /** Uses up a link, and opens a session. Undefined if the link is unknown, used or expired. */
  logInByLink(secret: string): Promise<LoginSecret | undefined> {
    return this.db.transaction().execute(async (db) => {
      const holder = await db
        .deleteFrom('consoleSessions')
        .where((row) => row.and({ sha256: sha256(secret), kind: 'link' }))
        .where('expiresAt', '>', now())
        .returning(['tenant', 'tokenHash', 'makerHash'])
        .executeTakeFirst();
      return holder && open(db, holder, 'link');
    });
  }

  /** Opens a session for an API token. Undefined if there is no such token. */
  async logInByToken(token: string): Promise<LoginSecret | undefined> {
    const caller = await callerByHash(this.db, sha256(token));
    if (!caller) return undefined;
    const holder = { tenant: caller.tenant, tokenHash: caller.tokenHash, makerHash: null };
    return this.db.transaction().execute((db) => open(db, holder, 'token'));
  }

  /** The caller that a live session acts as. */
  async find(secret: string): Promise<Caller | undefined> {
    const holder = await this.db
      .selectFrom('consoleSessions')
      .select(['tenant', 'tokenHash', 'makerHash'])
      .where((row) => row.and({ sha256: sha256(secret), kind: 'session' }))
      .where('expiresAt', '>', now())
      .executeTakeFirst();
    return holder && callerOf(this.db, holder);
  }

  async logOut(secret: string, caller: Caller): Promise<void> {
    await this.db.transaction().execute(async (db) => {
      await db
        .updateTable('consoleSessions')
        .set({ expiresAt: now() })
        .where('sha256', '=', sha256(secret))
        .execute();
      await appendAudit(db, caller.tenant, { event: 'console.logged_out', actor: actorOf(caller) });
    });
  }

  async endAll(): Promise<void> {
    await this.db.updateTable('consoleSessions').set({ expiresAt: now() }).execute();
  }

  /** Deletes the links and sessions that have ended, and the tokens that were made only for them. */
  async deleteExpired(): Promise<void> {
    const expired = await this.db
      .deleteFrom('consoleSessions')
      .where('expiresAt', '<=', now())
      .returning(['tokenHash', 'makerHash'])
      .execute();
    for (const { tokenHash, makerHash } of expired)
      if (makerHash) await this.db.deleteFrom('tokens').where('sha256', '=', tokenHash).execute();
  }
}
