// MySQL keeps no record of whether a transaction committed. With a target's `commitTable`, each write transaction
// inserts a row there, which exists afterwards only if the transaction committed.

import { randomUUID } from 'node:crypto';
import { messageOf, WritError } from '../../../shared/errors.js';
import type { TransactionMark, TransactionStatus } from '../driver.js';
import type { Connection } from './connection.js';
import { hasNumber, serverErrorOf } from './errors.js';

/** Tells one server from another at the same address, such as a promoted replica. */
export const SERVER_IDENTITY = "CONCAT_WS('/', @@hostname, @@port, @@server_id, @@datadir)";
const LOCK_WAIT_TIMEOUT = 1205;

export type MysqlMark = TransactionMark & { table: string; server: string };

/** The schema allows only letters, digits and "_" on either side of the dot. */
const quoted = (table: string): string => `\`${table.replace('.', '`.`')}\``;

export function unusable(table: string, why: string): WritError {
  return new WritError(
    'invalid_config',
    `The commitTable cannot be used: ${why}. Run CREATE TABLE ${table} (id CHAR(36) PRIMARY KEY, at TIMESTAMP DEFAULT CURRENT_TIMESTAMP) ENGINE=InnoDB, and grant SELECT and INSERT on it.`,
  );
}

/** Call before the caller's statements, which could otherwise hide the table behind a temporary one. */
export async function insertMark({ query }: Connection, table: string, server: string): Promise<MysqlMark> {
  const id = randomUUID();
  await query(`INSERT INTO ${quoted(table)} (id) VALUES (?)`, id).catch((error) => {
    throw serverErrorOf(error)?.cause === 'other' ? unusable(table, messageOf(error)) : error;
  });
  return { id, table, server };
}

export async function transactionStatusOf(
  { id, table, server }: MysqlMark,
  { query }: Connection,
): Promise<TransactionStatus> {
  await query('SET SESSION innodb_lock_wait_timeout = 2');
  try {
    // A locking read waits for the transaction that inserted the row, so no row means that it has rolled back.
    const [row] = await query(
      `SELECT COUNT(*) AS found, ${SERVER_IDENTITY} AS server FROM ${quoted(table)} WHERE id = ? LOCK IN SHARE MODE`,
      id,
    );
    if (Number(row?.found) > 0) return 'committed';
    return row?.server === server
      ? 'aborted'
      : { unsettled: 'not known, since the server has failed over or moved' };
  } catch (error) {
    if (hasNumber(error, LOCK_WAIT_TIMEOUT)) return { unsettled: 'in progress' };
    throw error;
  }
}
