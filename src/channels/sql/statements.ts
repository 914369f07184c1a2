import { PassThrough } from 'node:stream';
import type { JsonObject } from '../../shared/json.js';
import { KiB } from '../../shared/limits.js';
import { spoolMasked } from '../common/remote/answers.js';
import { type SqlPayload, type Statement, statementsOf } from './action.js';
import type { Column, SqlContext, SqlSession, StatementResult } from './driver.js';
import { Rows } from './rows.js';

const CHUNK_CHARACTERS = 64 * KiB;

export type StatementsResult = { result: JsonObject; answers: string[] };

const countsOf = ({ command, rowCount, insertId }: StatementResult, returned: number): JsonObject => ({
  command,
  rowCount: rowCount ?? returned,
  ...(insertId && { insertId }),
});

/** Runs the statements in turn. The result has the rows of the last one. */
export async function runStatements(
  payload: SqlPayload,
  session: SqlSession,
  signal: AbortSignal,
  context: SqlContext,
): Promise<StatementsResult> {
  const statements = statementsOf(payload);
  const counts: JsonObject[] = [];
  for (const statement of statements.slice(0, -1)) {
    let returned = 0;
    const ended = await session.run(statement, signal, () => returned++);
    counts.push(countsOf(ended, returned));
  }

  const lines = new PassThrough();
  const stream = session.rowStream;
  lines.on('drain', () => stream.resume()).on('error', (error) => stream.destroy(error));
  let rows: Rows | undefined;
  let chunk = '';
  const rowsOf = (columns: Column[]): Rows => {
    if (rows) return rows;
    rows = new Rows(columns, payload.format, context);
    chunk = rows.heading();
    return rows;
  };
  const running = session
    .run(statements.at(-1) as Statement, signal, (cells, columns) => {
      const line = rowsOf(columns).line(cells);
      chunk += line;
      if (chunk.length < CHUNK_CHARACTERS) return;
      // The server waits while the disk catches up.
      if (!lines.write(chunk)) stream.pause();
      chunk = '';
    })
    .then((ended) => ({ ...ended, rows: rowsOf(ended.columns) }))
    .finally(() => {
      lines.end(chunk);
      stream.resume();
    });
  const [ended, { uri, paths }] = await Promise.all([
    running,
    spoolMasked(context, `rows.${payload.format}`, lines),
  ]);

  const { names: columns, first, count } = ended.rows;
  const last = countsOf(ended, count);
  const listed = typeof payload.query === 'string' ? undefined : [...counts, last];
  return {
    result: { columns, rows: first, ...last, statements: listed, truncated: first.length < count, uri },
    answers: paths,
  };
}
