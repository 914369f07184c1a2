import { randomBytes } from 'node:crypto';
import { sha256 } from '../../shared/fingerprint.js';
import type { Role } from '../../shared/record.js';
import { type Database, now } from './tables.js';

export interface Caller {
  tenant: string;
  role: Role;
}

export function newToken(): string {
  return `writ_${randomBytes(32).toString('base64url')}`;
}

/** Bearer tokens of the HTTP API. Only their hashes are kept. */
export class Tokens {
  constructor(private readonly db: Database) {}

  async add(token: string, caller: Caller): Promise<void> {
    await this.db
      .insertInto('tokens')
      .values({ sha256: sha256(token), ...caller, createdAt: now() })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  find(token: string): Promise<Caller | undefined> {
    return this.db
      .selectFrom('tokens')
      .select(['tenant', 'role'])
      .where('sha256', '=', sha256(token))
      .executeTakeFirst();
  }
}
