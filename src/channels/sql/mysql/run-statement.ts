import type mysql from 'mysql2';
import { openingOf } from '../../../request/sql/mysql-tokens.js';
import { WritError } from '../../../shared/errors.js';
import type { Statement } from '../action.js';
import type { Cell, Column, RowHandler, SqlContext, StatementResult } from '../driver.js';
import type { Connection } from './connection.js';
import { hasNumber } from './errors.js';
import { asCell, columnOf, parameterOf } from './values.js';

const CANNOT_BE_PREPARED = 1295;

/** Runs one statement, with its parameters bound by the server. The server refuses a second statement in the text. */
export async function runStatement(
  connection: Connection,
  { query, params = [] }: Statement,
  signal: AbortSignal,
  onRow: RowHandler,
  context: SqlContext,
): Promise<StatementResult> {
  const { client, lost, noteRow } = connection;
  await assertQuotesAreClear(connection, query);
  const options = { sql: query, rowsAsArray: true, typeCast: asCell };
  const prepared = await prepare(connection, options).catch((error) => {
    if (hasNumber(error, CANNOT_BE_PREPARED) && params.length === 0) return undefined;
    throw Object.assign(error, { isBeforeExecution: true });
  });
  const expected = prepared?.parameters.length ?? 0;
  if (expected !== params.length)
    throw new WritError(
      'sql_error',
      `The statement has ${expected} "?" and ${params.length} params. Nothing was changed. On MySQL, write "?" for each parameter.`,
    );
  signal.throwIfAborted();

  const result: StatementResult = { command: openingOf(query, 1).toUpperCase(), rowCount: null, columns: [] };
  let resultSets = 0;
  const running = prepared ? prepared.execute(params.map(parameterOf)) : client.query(options);
  const ended = new Promise((resolve, reject) => {
    running
      .on('fields', (fields?: mysql.FieldPacket[]) => {
        if (fields && ++resultSets === 1)
          result.columns = fields.map((field): Column => columnOf(field, context));
      })
      .on('result', (row: Cell[] | mysql.ResultSetHeader) => {
        noteRow();
        // A procedure can return several sets of rows. The result has the first.
        if (Array.isArray(row)) return resultSets === 1 && onRow(row, result.columns);
        if (resultSets > 0) return;
        result.rowCount = Number(row.affectedRows);
        if (Number(row.insertId) !== 0) result.insertId = String(row.insertId);
      })
      .on('error', reject)
      .on('end', resolve);
  });
  await Promise.race([ended, lost]);
  // The server allows only so many prepared statements, over all its sessions.
  prepared?.close();
  // A statement that is killed in SLEEP or GET_LOCK ends without an error.
  signal.throwIfAborted();
  return result;
}

/** mysql2's types for a prepared statement leave these out. */
interface Prepared {
  parameters: unknown[];
  execute(values: unknown[]): NodeJS.EventEmitter;
  close(): void;
}

function prepare({ client, lost }: Connection, options: mysql.QueryOptions): Promise<Prepared> {
  const preparing = new Promise<Prepared>((resolve, reject) =>
    client.prepare(options as never, (error, prepared) => {
      if (error) return reject(error);
      resolve({
        parameters: (prepared as unknown as Prepared).parameters,
        // The connection reuses the statement that it has just prepared, and unlike that statement takes options.
        execute: (values) => client.execute(options, values as never),
        close: () => client.unprepare(options as never),
      });
    }),
  );
  return Promise.race([preparing, lost]);
}

/**
 * Policy and the driver have read the statement with a backslash as an escape. Refuses a statement in which the server
 * would see a string end elsewhere.
 */
async function assertQuotesAreClear({ query }: Connection, statement: string): Promise<void> {
  if (!/\\['"]|[^\0-\x7f][\\`]/.test(statement)) return;
  const [{ mode = '', charset = '' } = {}] = await query(
    'SELECT @@sql_mode AS mode, @@character_set_client AS charset',
  );
  const isUnclear =
    !charset.startsWith('utf8') ||
    (mode.includes('NO_BACKSLASH_ESCAPES') && /\\['"]/.test(statement)) ||
    (mode.includes('ANSI_QUOTES') && statement.includes('\\"'));
  if (isUnclear)
    throw new WritError(
      'sql_error',
      "A backslash before a quote is ambiguous under this session's sql_mode or character set. Nothing was changed. Pass the value in params.",
    );
}
