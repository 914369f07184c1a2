import { type Kysely, sql } from 'kysely';

const RENAMED_COLUMNS = {
  armedAt: 'startedAt',
  note: 'recoveryToken',
  resident: 'backgroundProcess',
  residentSince: 'supervisedSince',
  seat: 'slot',
  wants: 'requirements',
  // These two columns are replaced and dropped below, since SQLite cannot remove NOT NULL from a column.
  host: 'oldHost',
  provider: 'oldProvider',
};

/** Earlier formats encoded the state by which columns were set. A token of JSON null meant "safe to repeat". */
const STATE = sql`case
  when "expiredAt" is not null then 'expired'
  when "releasedAt" is not null then 'released'
  when "finishedAt" is not null then 'finished'
  when "doubtedAt" is not null and "savedAt" is not null then 'in_doubt_saved'
  when "doubtedAt" is not null then 'in_doubt'
  when "outcome" is not null and "savedAt" is not null then 'saved'
  when "outcome" is not null then 'answered'
  when "startedAt" is null then 'pending'
  when "recoveryToken" = 'null' then 'started'
  else 'sent'
end`;

/**
 * A CHECK constraint that `state` agrees with the other columns. It stops a process of an earlier release,
 * which may still run on another machine, from updating a row without its `state`. That process's attempts to
 * admit or start an operation already fail, on the renamed columns.
 */
const AGREES_WITH_STATE = sql`"host" <> ''
  and ("expiredAt" is not null) = ("state" = 'expired')
  and ("state" = 'expired' or (
    ("releasedAt" is not null) = ("state" = 'released')
    and ("finishedAt" is not null) = ("state" in ('finished', 'released'))
    and ("doubtedAt" is not null) = ("state" in ('in_doubt', 'in_doubt_saved'))
    and ("savedAt" is not null) = ("state" in ('saved', 'in_doubt_saved', 'finished', 'released'))
    and ("outcome" is null) = ("state" in ('pending', 'started', 'sent'))
  ))`;

/** Removes each empty `provider` from the JSON, wherever in its object the member stands. */
const REQUIREMENTS = sql`replace(replace(replace("requirements",
  ',"provider":""', ''), '"provider":"",', ''), '"provider":""', '')`;

/** Gives each operation its `state`, and null in place of an empty host or provider. */
export async function addOperationState(db: Kysely<unknown>): Promise<void> {
  const { schema } = db;
  const table = schema.alterTable('operations');
  for (const index of [
    'operationsBySeat',
    'operationsByRelease',
    'operationsByEnvironment',
    'operationsByResidence',
  ])
    await schema.dropIndex(index).execute();
  for (const [from, to] of Object.entries(RENAMED_COLUMNS)) await table.renameColumn(from, to).execute();
  for (const column of ['host', 'provider']) await table.addColumn(column, 'text').execute();
  // Null until the update below, so that the existing rows pass the check.
  await table.addColumn('state', 'text', (column) => column.check(AGREES_WITH_STATE)).execute();

  await sql`update "operations" set
    "state" = ${STATE},
    "host" = nullif("oldHost", ''),
    "provider" = nullif("oldProvider", ''),
    "requirements" = ${REQUIREMENTS}`.execute(db);

  for (const column of ['oldHost', 'oldProvider']) await table.dropColumn(column).execute();
  const indexes = {
    operationsBySlot: ['slot', 'tenant', 'runId', 'host'],
    operationsBySupervision: ['supervisedSince'],
    operationsByState: ['state', 'releasedAt'],
    operationsByEnvironment: ['environmentKey', 'state'],
  };
  for (const [name, columns] of Object.entries(indexes))
    await schema.createIndex(name).on('operations').columns(columns).execute();
}
