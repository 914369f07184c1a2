import {
  type CreateTableBuilder,
  type Kysely,
  type Migration,
  Migrator,
  type SchemaModule,
  sql,
} from 'kysely';
import { callIdOf } from '../../../request/repeats.js';
import { messageOf, WritError } from '../../../shared/errors.js';
import { addOperationState } from './add-operation-state.js';
import type { Database } from './tables.js';

type Table = CreateTableBuilder<string, string>;

const required =
  (type: 'text' | 'integer' | 'bigint', ...names: string[]) =>
  (table: Table): Table =>
    names.reduce((built, name) => built.addColumn(name, type, (column) => column.notNull()), table);

const optionalText =
  (...names: string[]) =>
  (table: Table): Table =>
    names.reduce((built, name) => built.addColumn(name, 'text'), table);

const creator =
  (schema: SchemaModule) =>
  (name: string, key: string[], ...parts: ((table: Table) => Table)[]): Promise<void> =>
    parts
      .reduce((table, part) => part(table), schema.createTable(name) as Table)
      .addPrimaryKeyConstraint(`${name}Key`, key)
      .execute();

const indexer =
  (schema: SchemaModule) =>
  (name: string, table: string, ...columns: string[]): Promise<void> =>
    schema.createIndex(name).on(table).columns(columns).execute();

async function createFirstTables({ schema }: Kysely<unknown>): Promise<void> {
  const create = creator(schema);
  await create('tokens', ['sha256'], required('text', 'sha256', 'tenant', 'role', 'createdAt'));
  await create('revocations', ['tenant', 'ticketId'], required('text', 'tenant', 'ticketId', 'revokedAt'));
  await create(
    'submissions',
    ['id'],
    required('text', 'id', 'tenant', 'receivedAt'),
    optionalText('verdict', 'request'),
  );
  await create(
    'operationIds',
    ['tenant', 'operationId'],
    required('text', 'tenant', 'operationId'),
    optionalText('operationKey', 'cancelRequestedAt'),
  );
  await create(
    'operations',
    ['key'],
    required('text', 'key', 'tenant', 'operationId', 'runId', 'actionType', 'fingerprint'),
    required('text', 'workflowId', 'host', 'provider', 'status', 'phase', 'createdAt'),
    required('text', 'identity', 'ticket'),
    required('integer', 'round'),
    optionalText('armedAt', 'cancelRequestedAt', 'savedAt', 'finishedAt', 'releasedAt'),
    optionalText('progress', 'note', 'manifest', 'preconditions', 'outcome', 'saving'),
    optionalText('evidence', 'observation'),
  );
  await create('requests', ['operationKey'], required('text', 'operationKey', 'body'));
  await create('operationTargets', ['operationKey', 'target'], required('text', 'operationKey', 'target'));
  await create('phases', ['operationKey', 'phase'], required('text', 'operationKey', 'phase', 'at'));
  await create(
    'outputChunks',
    ['operationKey', 'stream', 'startOffset'],
    required('text', 'operationKey', 'stream'),
    required('bigint', 'startOffset', 'endOffset'),
    required('text', 'base64'),
  );
  await create(
    'artifacts',
    ['uri'],
    required('text', 'uri', 'tenant', 'origin', 'path', 'sha256', 'mode', 'mime', 'scan'),
    required('text', 'findings', 'createdAt'),
    required('bigint', 'bytes'),
    optionalText('operationKey'),
  );
  await schema.createIndex('operationsByTime').on('operations').columns(['tenant', 'createdAt']).execute();
  await schema.createIndex('artifactsByOperation').on('artifacts').column('operationKey').execute();
}

async function addEgressAndSecrets({ schema }: Kysely<unknown>): Promise<void> {
  const create = creator(schema);
  await create(
    'egressEvents',
    ['operationKey', 'position'],
    required('text', 'operationKey', 'event'),
    required('integer', 'position'),
    required('bigint', 'bytes'),
  );
  await create(
    'secrets',
    ['tenant', 'userId', 'name'],
    required('text', 'tenant', 'userId', 'name', 'sealed', 'updatedAt'),
  );
  await create('mintedSecrets', ['operationKey', 'id'], required('text', 'operationKey', 'id', 'sealed'));
}

async function addRecoveryAndRetention({ schema }: Kysely<unknown>): Promise<void> {
  for (const column of ['baseline', 'recovery', 'doubtedAt', 'compensates', 'expiredAt'])
    await schema.alterTable('operations').addColumn(column, 'text').execute();
  await schema.alterTable('requests').addColumn('routes', 'text').execute();
  await creator(schema)(
    'discardedBlobs',
    ['tenant', 'sha256'],
    required('text', 'tenant', 'sha256'),
    optionalText('goneAt'),
  );
  const index = indexer(schema);
  await index('operationsByRelease', 'operations', 'expiredAt', 'releasedAt');
  await index('operationsByOriginal', 'operations', 'compensates');
  await index('artifactsByContent', 'artifacts', 'tenant', 'sha256');
}

async function addEnvironments({ schema }: Kysely<unknown>): Promise<void> {
  const create = creator(schema);
  for (const column of ['environmentKey', 'sandboxId', 'origin', 'resident', 'residentSince', 'lastRead'])
    await schema.alterTable('operations').addColumn(column, 'text').execute();
  await create(
    'environments',
    ['key'],
    required('text', 'key', 'tenant', 'environmentId', 'runId', 'state', 'host', 'provider', 'sandboxId'),
    required('text', 'spec', 'createdBy', 'createdAt', 'activeAt'),
    optionalText('heldId', 'fallback', 'manifest', 'snapshot', 'ending', 'endedFor', 'problem', 'expiresAt'),
  );
  await create(
    'templates',
    ['tenant', 'name', 'version'],
    required('text', 'tenant', 'name', 'operationKey', 'snapshot', 'env', 'manifest', 'createdAt'),
    required('integer', 'version'),
    optionalText('imageRef'),
  );
  await create(
    'volumes',
    ['tenant', 'name'],
    required('text', 'tenant', 'name', 'updatedAt'),
    optionalText('snapshot', 'holder'),
  );
  const index = indexer(schema);
  await schema
    .createIndex('environmentsByHeldId')
    .unique()
    .on('environments')
    .columns(['tenant', 'heldId'])
    .execute();
  await index('environmentsById', 'environments', 'tenant', 'environmentId', 'createdAt');
  await index('environmentsBySandbox', 'environments', 'sandboxId');
  await index('operationsByEnvironment', 'operations', 'environmentKey', 'finishedAt');
  await index('operationsByResidence', 'operations', 'residentSince');
}

async function addGovernanceAndHosts({ schema }: Kysely<unknown>): Promise<void> {
  const create = creator(schema);
  for (const column of ['ticketId', 'seat', 'wants', 'placedAt'])
    await schema.alterTable('operations').addColumn(column, 'text').execute();
  for (const column of ['name', 'ancestors'])
    await schema.alterTable('tokens').addColumn(column, 'text').execute();
  await create('settings', ['name'], required('text', 'name', 'value'));
  await create('locks', ['name'], required('text', 'name'), optionalText('holder', 'until'));
  await create('ticketKeys', ['kid'], required('text', 'kid', 'x', 'createdAt'), optionalText('retiredAt'));
  await create(
    'approvals',
    ['approvalId'],
    required('text', 'approvalId', 'tenant', 'operationId', 'actionType', 'fingerprint', 'plan', 'state'),
    required('text', 'identity', 'requestedBy', 'grant', 'reasons', 'ticketIds', 'createdAt', 'expiresAt'),
    required('text', 'request'),
    optionalText('routes', 'decision', 'announceAt'),
  );
  const position = required('bigint', 'sequence');
  await create('auditHeads', ['tenant'], required('text', 'tenant', 'hash'), position);
  await create(
    'auditEntries',
    ['tenant', 'sequence'],
    required('text', 'tenant', 'hash', 'entry'),
    position,
    optionalText('operationId'),
  );
  await create('auditCheckpoints', ['tenant', 'sequence'], required('text', 'tenant', 'envelope'), position);
  await create('receipts', ['operationKey'], required('text', 'operationKey', 'envelope'));
  await create(
    'hosts',
    ['id'],
    required('text', 'id', 'name', 'state', 'offers', 'startedAt', 'seenAt'),
    required('integer', 'slots', 'isDraining', 'isLowOnDisk'),
  );
  await create(
    'tunnels',
    ['id'],
    required('text', 'id', 'host', 'operationKey', 'createdAt'),
    optionalText('answer'),
  );
  await create(
    'tunnelChunks',
    ['channel', 'sequence'],
    required('text', 'channel', 'base64', 'createdAt'),
    position,
  );
  await create('directWorkflows', ['tenant', 'runId'], required('text', 'tenant', 'workflowId', 'runId'));
  await create('tombstones', ['id'], required('text', 'id', 'fingerprint'));
  await create(
    'purges',
    ['tenant'],
    required('text', 'tenant', 'startedAt'),
    required('integer', 'histories'),
    optionalText('list'),
  );
  await create('hostChores', ['host', 'tenant'], required('text', 'host', 'tenant'));
  const index = indexer(schema);
  await index('operationsBySeat', 'operations', 'seat', 'tenant', 'runId', 'host');
  await index('operationsByPlacement', 'operations', 'placedAt', 'tenant');
  await index('operationsByTicket', 'operations', 'ticketId');
  await index('approvalsByOperation', 'approvals', 'tenant', 'operationId');
  await index('approvalsByState', 'approvals', 'tenant', 'state', 'expiresAt');
  await index('approvalsByAnnouncement', 'approvals', 'announceAt');
  await index('auditByOperation', 'auditEntries', 'tenant', 'operationId');
}

async function addProfilesAndRoutes({ schema }: Kysely<unknown>): Promise<void> {
  const create = creator(schema);
  await schema.alterTable('operations').addColumn('routing', 'text').execute();
  await create(
    'profiles',
    ['tenant', 'userId', 'name'],
    required('text', 'tenant', 'userId', 'name', 'generation', 'updatedAt', 'expiresAt'),
    optionalText('sealed', 'holder', 'revokedAt'),
  );
  await create(
    'routeTrials',
    ['operationKey', 'route'],
    required('text', 'operationKey', 'route', 'tenant', 'capability', 'at'),
    required('integer', 'succeeded', 'durationMs'),
  );
  await indexer(schema)('routeTrialsByTime', 'routeTrials', 'tenant', 'capability', 'route', 'at');
}

async function addTelemetry({ schema }: Kysely<unknown>): Promise<void> {
  for (const table of ['submissions', 'operations'])
    await schema.alterTable(table).addColumn('traceparent', 'text').execute();
  await indexer(schema)('operationsByEnd', 'operations', 'finishedAt');
}

async function addEffects(untyped: Kysely<unknown>): Promise<void> {
  const { schema } = untyped;
  const create = creator(schema);
  for (const column of ['effect', 'undoneBy', 'callId', 'keyId', 'inputId', 'repeatOf', 'lostWrites'])
    await schema.alterTable('operations').addColumn(column, 'text').execute();
  await schema.alterTable('operationIds').addColumn('fingerprint', 'text').execute();
  await create('effectIds', ['tenant', 'id'], required('text', 'tenant', 'id'));
  await create(
    'writes',
    ['operationKey', 'id'],
    required(
      'text',
      'operationKey',
      'id',
      'tenant',
      'subject',
      'target',
      'endpoint',
      'state',
      'method',
      'url',
      'sentAt',
    ),
    optionalText('userId', 'body', 'cause', 'idempotency'),
  );
  await create('apiCalls', ['tenant', 'id'], required('text', 'tenant', 'id', 'at'));
  const index = indexer(schema);
  await index('writesByEndpoint', 'writes', 'tenant', 'endpoint', 'state');
  await index('writesByState', 'writes', 'operationKey', 'state');
  await index('writesByCaller', 'writes', 'tenant', 'subject', 'target', 'sentAt');
  // Partial indexes, since these columns are null for most operations.
  const indexWhereSet = (name: string, column: string, ...columns: string[]): Promise<void> =>
    schema
      .createIndex(name)
      .on('operations')
      .columns(columns)
      .where(sql.ref(column), 'is not', null)
      .execute();
  await indexWhereSet('operationsByCall', 'callId', 'tenant', 'callId', 'createdAt');
  await indexWhereSet('operationsByKey', 'keyId', 'tenant', 'keyId', 'createdAt');
  await indexWhereSet('operationsWithLostWrites', 'lostWrites', 'tenant');

  await markEarlierUndos(untyped as unknown as Database);
  await identifyOpenCalls(untyped as unknown as Database);
}

/** Gives unfinished capability calls their `callId`, so that an agent finds its call after the upgrade. */
async function identifyOpenCalls(db: Database): Promise<void> {
  const open = db
    .selectFrom('operations')
    .innerJoin('requests', 'requests.operationKey', 'operations.key')
    .select(['key', 'identity', 'routes'])
    .where('actionType', '=', 'capability')
    .where('finishedAt', 'is', null);
  for (const { key, identity, routes } of await open.execute()) {
    const callId = callIdOf(JSON.parse(identity), JSON.parse(String(routes))[0].capability);
    await db.updateTable('operations').set({ callId }).where('key', '=', key).execute();
  }
}

async function markEarlierUndos(db: Database): Promise<void> {
  const undos = db
    .selectFrom('operations')
    .select(['operationId', 'compensates', 'observation'])
    .where('compensates', 'is not', null)
    .where('status', 'in', ['verified', 'completed']);
  for (const { operationId, compensates, observation } of await undos.execute())
    if (JSON.parse(String(observation)).effect === 'applied')
      await db
        .updateTable('operations')
        .set({ undoneBy: operationId })
        .where('key', '=', compensates)
        .execute();
}

async function addLossTime(db: Database): Promise<void> {
  await db.schema.alterTable('environments').addColumn('lostAt', 'text').execute();
}

async function addSavedChanges(db: Database): Promise<void> {
  await db.schema.alterTable('environments').addColumn('changes', 'text').execute();
}

async function addCancelSignal(db: Database): Promise<void> {
  await db.schema.alterTable('operations').addColumn('cancelSignal', 'text').execute();
}

async function addToolPins({ schema }: Kysely<unknown>): Promise<void> {
  await creator(schema)(
    'toolPins',
    ['tenant', 'target', 'name'],
    required('text', 'tenant', 'target', 'name'),
    required('integer', 'position'),
    optionalText('pin', 'definition', 'offeredPin', 'heldDefinition'),
  );
}

async function addSagas({ schema }: Kysely<unknown>): Promise<void> {
  for (const column of ['saga', 'parentKey'])
    await schema.alterTable('operations').addColumn(column, 'text').execute();
  await schema.alterTable('operations').addColumn('position', 'integer').execute();
  await indexer(schema)('operationsByParent', 'operations', 'parentKey');
}

/** Earlier operations get no prefix, so that their open workflows keep their ids. */
async function addWorkflowIdPrefix({ schema }: Kysely<unknown>): Promise<void> {
  await schema.alterTable('operations').addColumn('workflowIdPrefix', 'text').execute();
}

async function addApprovalCalls({ schema }: Kysely<unknown>): Promise<void> {
  for (const column of ['callId', 'summary'])
    await schema.alterTable('approvals').addColumn(column, 'text').execute();
  await indexer(schema)('approvalsByCall', 'approvals', 'tenant', 'callId', 'expiresAt');
}

async function addConsoleSessions({ schema }: Kysely<unknown>): Promise<void> {
  await creator(schema)(
    'consoleSessions',
    ['sha256'],
    required('text', 'sha256', 'kind', 'tenant', 'tokenHash', 'expiresAt'),
    optionalText('makerHash'),
  );
}

/** Lets a page of operations be read in order from an index, with or without a status. */
async function addSearchIndexes({ schema }: Kysely<unknown>): Promise<void> {
  const index = indexer(schema);
  for (const name of ['operationsByTime', 'operationsWithLostWrites']) await schema.dropIndex(name).execute();
  await index('operationsByTime', 'operations', 'tenant', 'createdAt', 'key');
  await index('operationsByStatus', 'operations', 'tenant', 'status', 'createdAt', 'key');
  await schema
    .createIndex('operationsWithLostWrites')
    .on('operations')
    .columns(['tenant', 'createdAt', 'key'])
    .where(sql.ref('lostWrites'), 'is not', null)
    .execute();
}

/**
 * From this format on, documents are stored compressed. Those already stored stay as they are. The indexes
 * leave out the rows whose first column is null, which are most.
 */
async function addCompression({ schema }: Kysely<unknown>): Promise<void> {
  const indexes = {
    operationsBySlot: ['slot', 'tenant', 'runId', 'host'],
    operationsByOriginal: ['compensates'],
    operationsByParent: ['parentKey'],
    operationsByEnvironment: ['environmentKey', 'state'],
  };
  for (const [name, columns] of Object.entries(indexes)) {
    await schema.dropIndex(name).execute();
    const isSet = [sql.ref(columns[0] as string), 'is not', null] as const;
    await schema
      .createIndex(name)
      .on('operations')
      .columns(columns)
      .where(...isSet)
      .execute();
  }
}

/** The ledger's format is its last migration. Add to this list; never edit a released entry. */
const migrations: Record<string, Migration> = {
  '0001-first-tables': { up: createFirstTables },
  '0002-egress-and-secrets': { up: addEgressAndSecrets },
  '0003-recovery-and-retention': { up: addRecoveryAndRetention },
  '0004-environments': { up: addEnvironments },
  '0005-governance-and-hosts': { up: addGovernanceAndHosts },
  '0006-profiles-and-routes': { up: addProfilesAndRoutes },
  '0007-telemetry': { up: addTelemetry },
  '0008-effects': { up: addEffects },
  '0009-loss-time': { up: addLossTime },
  '0010-operation-state': { up: addOperationState },
  '0011-saved-changes': { up: addSavedChanges },
  '0012-cancel-signal': { up: addCancelSignal },
  '0013-tool-pins': { up: addToolPins },
  '0014-sagas': { up: addSagas },
  '0015-workflow-id-prefix': { up: addWorkflowIdPrefix },
  '0016-approval-calls': { up: addApprovalCalls },
  '0017-console-sessions': { up: addConsoleSessions },
  '0018-search-indexes': { up: addSearchIndexes },
  '0019-compression': { up: addCompression },
};

/** The format that this release reads and writes. A later format's name sorts after an earlier one's. */
export const LEDGER_FORMAT = Object.keys(migrations).at(-1) as string;

/** `format` names the last migration to apply. Default: the newest. */
export async function migrate(db: Database, format?: string): Promise<void> {
  const migrator = new Migrator({ db, provider: { getMigrations: async () => migrations } });
  const { error } = await (format ? migrator.migrateTo(format) : migrator.migrateToLatest());
  if (!error) return;
  if (error instanceof WritError) throw error;
  throw new WritError(
    'state_incompatible',
    `The ledger cannot be brought to this release's format (${messageOf(error)}). If a newer Writ wrote it, upgrade Writ.`,
    { cause: error },
  );
}
