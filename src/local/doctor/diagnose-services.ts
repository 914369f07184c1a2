import { existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import type { Config } from '../../config/config.js';
import type { Home } from '../../config/home.js';
import { blocker } from '../../sandboxes/diagnosis.js';
import { withDeadline } from '../../shared/deadline.js';
import { messageOf } from '../../shared/errors.js';
import { DEFAULT_NAMESPACE } from '../../shared/temporal-names.js';
import { blobStoreProbe } from '../../stores/artifacts/probe.js';
import { openSqlite } from '../../stores/ledger/database/sqlite.js';
import type { Database } from '../../stores/ledger/database/tables.js';
import { openBlobStore } from '../../workers/base-dependencies.js';
import { stackStatus } from '../status.js';
import type { Finding } from './finding.js';

// The checks of `writ doctor` on the services that Writ depends on. Each check makes a real call to its
// service.

/** Longer than the ledger's own timeouts, so that the user sees the ledger's more specific error. */
const CHECK_TIMEOUT_MS = 12_000;
const TEMPORAL_TIMEOUT_MS = 8000;

async function checkService(
  name: string,
  where: string,
  remedy: string,
  work: () => Promise<unknown>,
): Promise<Finding> {
  const problems = await withDeadline(work(), CHECK_TIMEOUT_MS).then(
    () => [],
    (error) => [blocker(messageOf(error), remedy)],
  );
  return { name, details: [where], problems };
}

export async function ledgerFinding(home: Home, { ledger: { postgres } }: Config): Promise<Finding> {
  if (postgres) {
    const { openPostgres } = await import('../../stores/ledger/database/postgres.js');
    // Do not show the URL, which may contain a password.
    return checkService(
      'ledger',
      'PostgreSQL, at ledger.postgres',
      'Start the database, or correct ledger.postgres in writ.yaml',
      async () => tryWriting(openPostgres(postgres, 1)),
    );
  }
  if (!existsSync(home.ledger))
    return { name: 'ledger', details: ['none yet; `writ up` creates it'], problems: [] };
  return checkService(
    'ledger',
    home.ledger,
    'Unlock the file or make room for it. If it is damaged, use `writ restore`',
    async () => tryWriting(openSqlite(home.ledger)),
  );
}

/**
 * Creates and drops a table in one transaction. This needs none of Writ's tables, so it works on an empty
 * database.
 */
async function tryWriting(database: Database): Promise<void> {
  const table = `doctor_${process.pid}`;
  try {
    await database.transaction().execute(async ({ schema }) => {
      await schema.createTable(table).addColumn('id', 'integer').execute();
      await schema.dropTable(table).execute();
    });
  } finally {
    await database.destroy();
  }
}

export function artifactsFinding(home: Home, config: Config): Promise<Finding> {
  const { s3, folder = home.artifacts } = config.artifacts;
  const remedy = s3
    ? 'Check artifacts.s3 in writ.yaml, and that its credentials may put and delete objects'
    : 'Make the folder writable and give it room, or change artifacts.folder in writ.yaml';
  return checkService('artifacts', s3 ? `S3 bucket ${s3.bucket}` : folder, remedy, async () =>
    blobStoreProbe(await openBlobStore(home, config), tmpdir())(),
  );
}

export async function externalTemporalFinding(address: string, { temporal }: Config): Promise<Finding> {
  const [{ Connection }, { tlsOf }] = await Promise.all([
    import('@temporalio/client'),
    import('../../workers/temporal-connection.js'),
  ]);
  const { apiKey, namespace = DEFAULT_NAMESPACE } = temporal;
  return checkService('temporal', address, 'Start Temporal, or correct `temporal` in writ.yaml', async () => {
    // Pass no interceptors, which turns retries off. With retries, the error would be "deadline exceeded"
    // instead of the real cause.
    const connection = Connection.lazy({
      address,
      interceptors: [],
      tls: tlsOf(temporal),
      apiKey,
      metadata: { 'temporal-namespace': namespace },
    });
    await connection
      .withDeadline(Date.now() + TEMPORAL_TIMEOUT_MS, () =>
        connection.workflowService.describeNamespace({ namespace }),
      )
      .finally(() => connection.close());
  });
}

export async function stackFinding(home: Home): Promise<Finding> {
  const url = stackStatus(home)?.url;
  if (!url) return { name: 'stack', details: ['not running; `writ up` starts it'], problems: [] };
  return checkService('stack', url, `Read worker.log in ${home.logs} for the cause`, async () => {
    const response = await fetch(`${url}/readyz`, { signal: AbortSignal.timeout(CHECK_TIMEOUT_MS) }).catch(
      (cause) => {
        throw new Error(`Its gateway does not answer (${messageOf(cause.cause ?? cause)})`);
      },
    );
    const failing = Object.entries((await response.json()) as object).filter(([, works]) => !works);
    if (!response.ok) throw new Error(`It is not ready: ${failing.map(([part]) => part).join(', ')} failed`);
  });
}
