import pg from 'pg';
import { describe, expect, test } from 'vitest';
import { columnOf } from '../../dist/channels/sql/postgres/columns.js';
import { serverErrorOf } from '../../dist/channels/sql/postgres/errors.js';
import { Rows } from '../../dist/channels/sql/rows.js';
import { KnownSecrets } from '../../dist/shared/secrets/known-secrets.js';

const context = { known: new KnownSecrets([]), previewBytes: 1000 };

describe("PostgreSQL's driver", () => {
  const { BOOL, FLOAT8, INT4, INT8, JSONB } = pg.types.builtins;
  const INT4_ARRAY = 1007;

  test.each([
    [BOOL, 't', true],
    [INT4, '42', 42],
    [INT8, '9007199254740993', '9007199254740993'],
    [FLOAT8, 'NaN', 'NaN'],
    [JSONB, '{"a": [1]}', { a: [1] }],
    [INT4_ARRAY, '{1,NULL,3}', [1, null, 3]],
  ])('decodes type %i, %s, without losing a digit', (dataTypeID, text, value) => {
    expect(columnOf({ name: 'a', dataTypeID }, context).decode(text)).toEqual(value);
  });

  test.each([
    ['23505', 'duplicate key', 'other', true],
    ['40P01', 'deadlock detected', 'conflict', true],
    ['25006', 'cannot execute INSERT', 'read_only', true],
    ['57P01', 'terminating connection', 'unavailable', false],
    ['57014', 'canceling statement due to statement timeout', 'timeout', false],
    ['57014', 'canceling statement due to user request', 'other', false],
  ])('reads the error %s, "%s", as %s', (code, message, cause, provesRollback) => {
    const error = Object.assign(new pg.DatabaseError(message, 0, 'error'), { code });
    expect(serverErrorOf(error)).toMatchObject({ sqlState: code, cause, provesRollback });
  });

  test("does not take a broken connection for the server's answer", () => {
    expect(serverErrorOf(Object.assign(new Error('reset'), { code: 'ECONNRESET' }))).toBeUndefined();
  });
});

describe('rows from any driver', () => {
  const columns = [
    { name: 'id', kind: 'number', decode: Number },
    { name: 'id', kind: 'other', decode: String },
  ];

  test('keep both of two columns with one name', () => {
    const rows = new Rows(columns, 'jsonl', context);
    expect(rows.line(['1', null])).toBe('{"id":1,"id_2":null}\n');
    expect(rows.first).toEqual([{ id: 1, id_2: null }]);
  });

  test('in CSV escape text that starts like a formula, but not a negative number', () => {
    const rows = new Rows(columns, 'csv', context);
    expect(rows.heading() + rows.line(['-1', '-1'])).toBe("id,id_2\n-1,'-1\n");
  });
});
