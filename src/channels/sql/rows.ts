import { stringify } from 'csv-stringify/sync';
import type { Json, JsonObject } from '../../shared/json.js';
import type { SqlPayload } from './action.js';
import type { Cell, Column, SqlContext } from './driver.js';

/** Turns one statement's rows into the lines of its artifact, and keeps the first ones for the result. */
export class Rows {
  /** The columns, with unique names in which secrets are masked. */
  readonly columns: Column[];
  readonly first: JsonObject[] = [];
  count = 0;
  #bytes = 0;

  constructor(
    columns: Column[],
    private readonly format: SqlPayload['format'],
    private readonly context: Pick<SqlContext, 'known' | 'previewBytes'>,
  ) {
    this.columns = distinct(
      columns.map((column) => ({ ...column, name: context.known.maskText(column.name) })),
    );
  }

  get names(): string[] {
    return this.columns.map(({ name }) => name);
  }

  heading(): string {
    return this.format === 'csv' && this.columns.length > 0 ? csvLine(this.names, []) : '';
  }

  line(given: Cell[]): string {
    // Masking comes before quoting, which could hide a secret from the search.
    const cells = given.map((cell) => cell && this.context.known.maskText(cell));
    const line = this.format === 'csv' ? csvLine(cells, this.columns) : this.#jsonLine(cells);
    this.count++;
    this.#bytes += line.length + (this.format === 'csv' ? this.names.join('').length : 0);
    if (this.#bytes <= this.context.previewBytes)
      this.first.push(
        Object.fromEntries(this.columns.map((column, at) => [column.name, decode(column, cells[at])])),
      );
    return line;
  }

  #jsonLine(cells: Cell[]): string {
    const members = this.columns.map((column, at) => {
      const cell = cells[at];
      // A JSON value is copied as text, to keep its digits; its line breaks can only be white space. A value
      // with a masked secret may be invalid JSON, so it is decoded instead.
      const isDocument = cell && column.kind === 'json' && !cell.includes('******');
      return `${JSON.stringify(column.name)}:${isDocument ? cell.replace(/[\r\n]/g, ' ') : JSON.stringify(decode(column, cell))}`;
    });
    return `{${members.join(',')}}\n`;
  }
}

const decode = (column: Column, cell: Cell = null): Json => (cell === null ? null : column.decode(cell));

/**
 * Text that starts like a formula gets a leading apostrophe, so a spreadsheet does not run it. Numbers are
 * exempt.
 */
function csvLine(cells: Cell[], columns: Column[]): string {
  return stringify([cells], {
    // Quote empty text, to distinguish it from NULL. Quote ; and tab, at which some spreadsheets split cells.
    quoted_match: /^$|[;\t]/,
    cast: {
      string: (text, { index }) =>
        /^\s*[=+@＝＋－＠-]|^[\t\r]/.test(text) && !(columns[index]?.kind === 'number' && /^-\d/.test(text))
          ? `'${text}`
          : text,
    },
  });
}

/** Rows are objects, so a second `id` becomes `id_2`. */
function distinct(columns: Column[]): Column[] {
  const names = columns.map(({ name }) => name);
  const taken = new Set(names);
  return columns.map((column, at) => {
    const { name } = column;
    if (names.indexOf(name) === at) return column;
    let suffix = 2;
    while (taken.has(`${name}_${suffix}`)) suffix++;
    taken.add(`${name}_${suffix}`);
    return { ...column, name: `${name}_${suffix}` };
  });
}
