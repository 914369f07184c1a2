import { existsSync, renameSync } from 'node:fs';
import type { Config } from '../config/config.js';
import { type Home, installationOf } from '../config/home.js';
import { WritError } from '../shared/errors.js';
import { copyLedger } from '../stores/ledger/database/copy-ledger.js';
import { checkpointSqlite, openSqlite } from '../stores/ledger/database/sqlite.js';
import type { Database } from '../stores/ledger/database/tables.js';
import { type Ledger, openLedger } from '../stores/ledger/ledger.js';

export interface OpenLedger {
  database: Database;
  ledger: Ledger;
  installationId: string;
}

const movedFile = (home: Home): string => `${home.ledger}.moved`;

async function withInstallationId(home: Home, database: Database, ledger: Ledger): Promise<OpenLedger> {
  return {
    database,
    ledger,
    installationId: await ledger.settings.agree('installationId', installationOf(home).id),
  };
}

async function openSqliteLedger(home: Home): Promise<OpenLedger> {
  const database = openSqlite(home.ledger);
  return withInstallationId(home, database, await openLedger(database));
}

/**
 * Opens the SQLite or PostgreSQL ledger. When `ledger.postgres` is first set, the SQLite ledger is copied to
 * PostgreSQL. If the setting is later removed, this throws: a new, empty ledger would let operations run a
 * second time.
 */
export async function openConfiguredLedger(
  home: Home,
  { ledger: { postgres, connections } }: Config,
): Promise<OpenLedger> {
  if (!postgres && existsSync(movedFile(home)))
    throw new WritError(
      'invalid_config',
      `This home's ledger was moved to PostgreSQL. Set ledger.postgres again, or use a new WRIT_HOME.`,
    );
  if (!postgres) return openSqliteLedger(home);
  const { openPostgres } = await import('../stores/ledger/database/postgres.js');
  const { PostgresBroadcast } = await import('../stores/ledger/database/postgres-broadcast.js');
  const database = openPostgres(postgres, connections);
  const ledger = await openLedger(database, new PostgresBroadcast(postgres));
  if (existsSync(home.ledger)) await moveToPostgres(home, database, ledger);
  return withInstallationId(home, database, ledger);
}

async function moveToPostgres(home: Home, database: Database, { settings }: Ledger): Promise<void> {
  const sqlite = await openSqliteLedger(home);
  // PostgreSQL already has this installation's id if an earlier move was interrupted just before the rename.
  const isMoved =
    (await copyLedger(sqlite.database, database)) ||
    (await settings.get('installationId')) === sqlite.installationId;
  await checkpointSqlite(sqlite.database);
  await sqlite.ledger.close();
  if (isMoved) return renameSync(home.ledger, movedFile(home));
  throw new WritError(
    'state_incompatible',
    `${home.ledger} and ledger.postgres belong to different installations. To move this one, give it an empty database; to join the other, use a new WRIT_HOME.`,
  );
}
