import { stringify } from 'csv-stringify/sync';
import pg from 'pg';
import { type Json, type JsonObject, mapStrings } from '../../shared/json.js';
import { parseExactly } from '../common/remote/answers.js';
import type { SqlPayload } from './action.js';
import type { SqlContext } from './connection.js';

type Cell = string | null;

const {
  BOOL,
  INT2,
  INT4,
  INT8,
  OID,
  FLOAT4,
  FLOAT8,
  NUMERIC,
  JSON: JSON_TYPE,
  JSONB,
  TEXT,
} = pg.types.builtins;
const SMALL_NUMBERS = [INT2, INT4, OID, FLOAT4, FLOAT8];
const NUMBERS = [...SMALL_NUMBERS, INT8, NUMERIC];
const TEXT_ARRAY = 1009;

/** Arrays of dates, times, UUIDs and the like, whose elements stay text. */
const ARRAYS_OF_TEXT = [TEXT_ARRAY, 1003, 1014, 1015, 1016, 1115, 1182, 1185, 1231, 2951];

/** The type of the elements, by the id of each built-in array type. */
const ELEMENTS = new Map<number, number>([
  [1000, BOOL],
  [1005, INT2],
  [1007, INT4],
  [1021, FLOAT4],
  [1022, FLOAT8],
  [199, JSON_TYPE],
  [3807, JSONB],
  ...ARRAYS_OF_TEXT.map((array): [number, number] => [array, TEXT]),
]);

const splitArray = pg.types.getTypeParser(TEXT_ARRAY as never) as (text: string) => Json;

/** Turns one statement's rows into the lines of its artifact, and keeps the first ones for the result. */
export class Rows {
  readonly columns: string[];
  readonly first: JsonObject[] = [];
  count = 0;
  #bytes = 0;
  readonly #types: number[];

  constructor(
    fields: pg.FieldDef[],
    private readonly format: SqlPayload['format'],
    private readonly context: SqlContext,
  ) {
    this.columns = distinct(fields.map(({ name }) => context.known.maskText(name)));
    this.#types = fields.map(({ dataTypeID }) => dataTypeID);
  }

  heading(): string {
    return this.format === 'csv' && this.columns.length > 0 ? csvLine(this.columns, []) : '';
  }

  line(given: Cell[]): string {
    // Before any quoting, which could hide a secret from the search.
    const cells = given.map((cell) => cell && this.context.known.maskText(cell));
    const line = this.format === 'csv' ? csvLine(cells, this.#types) : this.#jsonLine(cells);
    this.count++;
    this.#bytes += line.length + (this.format === 'csv' ? this.columns.join('').length : 0);
    if (this.#bytes <= this.context.previewBytes)
      this.first.push(
        Object.fromEntries(this.columns.map((name, at) => [name, this.#valueOf(cells[at], this.#types[at])])),
      );
    return line;
  }

  #jsonLine(cells: Cell[]): string {
    const members = this.columns.map((name, at) => {
      const cell = cells[at];
      const type = this.#types[at];
      // A document goes in as it is, digits and all. Its line breaks can only be white space.
      // One with a masked secret may no longer be JSON.
      const isDocument = cell && (type === JSON_TYPE || type === JSONB) && !cell.includes('******');
      return `${JSON.stringify(name)}:${isDocument ? cell.replace(/[\r\n]/g, ' ') : JSON.stringify(this.#valueOf(cell, type))}`;
    });
    return `{${members.join(',')}}\n`;
  }

  /** Whatever JSON cannot hold exactly stays the server's text. */
  #valueOf(cell: Cell = null, type = 0): Json {
    if (cell === null) return null;
    if (type === BOOL) return cell === 't';
    if (SMALL_NUMBERS.includes(type))
      return Number.isFinite(Number(cell)) && cell !== '-0' ? Number(cell) : cell;
    if (type === JSON_TYPE || type === JSONB)
      return cell === 'null' ? null : (parseExactly(cell, this.context) ?? cell);
    const element = cell.startsWith('{') ? ELEMENTS.get(type) : undefined;
    return element ? mapStrings(splitArray(cell), (text) => this.#valueOf(text, element)) : cell;
  }
}

/** A spreadsheet would run text that starts like a formula, so that gets an apostrophe. A number cannot be one. */
function csvLine(cells: Cell[], types: number[]): string {
  return stringify([cells], {
    // NULL stays bare, and so differs from empty text. Some spreadsheets also split at the other two.
    quoted_match: /^$|[;\t]/,
    cast: {
      string: (text, { index }) =>
        /^\s*[=+@＝＋－＠-]|^[\t\r]/.test(text) && !(NUMBERS.includes(types[index] ?? 0) && /^-\d/.test(text))
          ? `'${text}`
          : text,
    },
  });
}

/** Rows are objects, so a second `id` becomes `id_2`. */
function distinct(names: string[]): string[] {
  const taken = new Set(names);
  return names.map((name, at) => {
    if (names.indexOf(name) === at) return name;
    let suffix = 2;
    while (taken.has(`${name}_${suffix}`)) suffix++;
    taken.add(`${name}_${suffix}`);
    return `${name}_${suffix}`;
  });
}
