import { PassThrough } from 'node:stream';
import pg from 'pg';
import type { JsonObject } from '../../shared/json.js';
import { KiB } from '../../shared/limits.js';
import { keep } from '../common/remote/answers.js';
import { type SqlPayload, type Statement, statementsOf } from './action.js';
import type { Connection, SqlContext } from './connection.js';
import { valuesOf } from './parameters.js';
import { Rows } from './rows.js';

const CHUNK_CHARACTERS = 64 * KiB;

export type Ran = { result: JsonObject; answers: string[] };

/** Runs each in turn. The result has the rows of the last. */
export async function runStatements(
  payload: SqlPayload,
  connection: Connection,
  signal: AbortSignal,
  context: SqlContext,
): Promise<Ran> {
  const statements = statementsOf(payload);
  const counts: JsonObject[] = [];
  for (const statement of statements.slice(0, -1)) {
    const { command, rowCount } = await run(statement, connection, signal, () => {});
    counts.push({ command, rowCount: rowCount ?? 0 });
    // Before PostgreSQL 16, RESET switches it off.
    if (!payload.write) await connection.client.query('SET TRANSACTION READ ONLY');
  }

  const lines = new PassThrough();
  const { stream } = connection.client.connection;
  lines.on('drain', () => stream.resume()).on('error', (error) => stream.destroy(error));
  let rows: Rows | undefined;
  let chunk = '';
  const rowsOf = ({ fields }: pg.QueryResultBase): Rows => {
    if (rows) return rows;
    rows = new Rows(fields, payload.format, context);
    chunk = rows.heading();
    return rows;
  };
  const running = run(statements.at(-1) as Statement, connection, signal, (cells, sofar) => {
    const line = rowsOf(sofar).line(cells);
    chunk += line;
    if (chunk.length < CHUNK_CHARACTERS) return;
    // The server waits while the disk catches up.
    if (!lines.write(chunk)) stream.pause();
    chunk = '';
  })
    .then((ended) => ({ ...ended, rows: rowsOf(ended) }))
    .finally(() => {
      lines.end(chunk);
      stream.resume();
    });
  const [ended, { uri, paths }] = await Promise.all([
    running,
    keep(context, `rows.${payload.format}`, lines),
  ]);

  const { columns, first, count } = ended.rows;
  const last = { command: ended.command, rowCount: ended.rowCount ?? count };
  const listed = typeof payload.query === 'string' ? undefined : [...counts, last];
  return {
    result: { columns, rows: first, ...last, statements: listed, truncated: first.length < count, uri },
    answers: paths,
  };
}

async function run(
  statement: Statement,
  { client }: Connection,
  signal: AbortSignal,
  onRow: (cells: (string | null)[], sofar: pg.QueryResultBase) => void,
): Promise<pg.QueryResultBase> {
  const values = await valuesOf(statement, client);
  signal.throwIfAborted();
  // The extended protocol takes one statement, so no COMMIT can hide behind a semicolon.
  const config = { text: statement.query, values, rowMode: 'array', queryMode: 'extended' };
  return new Promise((resolve, reject) => {
    client
      .query(new pg.Query(config))
      .on('row', (cells, sofar) => onRow(cells as (string | null)[], sofar as pg.QueryResultBase))
      .on('error', reject)
      .on('end', resolve);
  });
}
