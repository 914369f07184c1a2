// Decides whether the conditions of an UPDATE or DELETE choose among a table's rows. Each dialect translates its
// parser's tree into the types here.

export interface Table {
  name: string;
  /** What the statement calls the table: its alias, or else its name. */
  alias: string;
}

export interface ColumnName {
  qualifier?: string;
  name: string;
}

/** An expression that is not taken apart any further. */
export interface Operand {
  /** Equal for two expressions that are written alike. */
  key: string;
  /** The columns that it reads from the enclosing statement's tables. */
  columns: ColumnName[];
  /** Whether it is nothing but its one column. */
  isColumn: boolean;
  literal?: string | number | boolean;
}

export type Condition =
  | { kind: 'and' | 'or'; operands: Condition[] }
  | { kind: 'not'; operand: Condition }
  | { kind: 'compare'; operator: '=' | '<' | '>' | 'like'; left: Operand; right: Operand }
  | { kind: 'in'; left: Operand; subquery: Subquery }
  | { kind: 'other'; operand: Operand };

/** `SELECT column FROM table WHERE where`. */
export interface Subquery {
  column: Operand;
  table: Table;
  where: Condition;
}

/** The tables that a statement can see, and those whose columns count as choosing rows. */
interface Scope {
  tables: Table[];
  own: Table[];
}

export const not = (operand: Condition): Condition => ({ kind: 'not', operand });

/** With no operands, this is the condition of a statement that has no WHERE. */
export const allOf = (operands: Condition[]): Condition => ({ kind: 'and', operands });

/** Writes a comparison in one form, so that `a <> b` is seen to be the opposite of `a = b`. */
export function comparison(operator: string, left: Operand, right: Operand): Condition | undefined {
  if (operator === '=' || operator === '<' || operator === '>' || operator === 'like')
    return { kind: 'compare', operator, left, right };
  const opposite = ({ '<>': '=', '>=': '<', '<=': '>' } as const)[operator];
  return opposite && not({ kind: 'compare', operator: opposite, left, right });
}

/**
 * Whether the condition can spare rows of `scope.own` because of what they hold. False for `true`, `1 = 1`,
 * `id = id`, `id = 1 OR $1`, and a condition that reads only other tables.
 */
export function narrows(condition: Condition, scope: Scope, isNegated = false): boolean {
  switch (condition.kind) {
    case 'not':
      return narrows(condition.operand, scope, !isNegated);
    case 'and':
    case 'or': {
      const operands = flatten(condition, condition.kind);
      const operandNarrows = (operand: Condition): boolean => narrows(operand, scope, isNegated);
      const needsAll = (condition.kind === 'and') !== isNegated;
      return needsAll
        ? operands.some(operandNarrows)
        : operands.every(operandNarrows) && !hasOpposites(operands);
    }
    case 'compare': {
      const known = knownResultOf(condition, scope);
      if (known !== undefined) return known === isNegated;
      return readsOwn(condition.left, scope) || readsOwn(condition.right, scope);
    }
    case 'in':
      return readsOwn(condition.left, scope) && (isNegated || !selectsEveryRow(condition, scope));
    case 'other': {
      const { literal } = condition.operand;
      if (typeof literal === 'boolean' || typeof literal === 'number') return Boolean(literal) === isNegated;
      return readsOwn(condition.operand, scope);
    }
  }
}

const flatten = (condition: Condition, kind: 'and' | 'or'): Condition[] =>
  condition.kind === kind ? condition.operands.flatMap((operand) => flatten(operand, kind)) : [condition];

/** Whether the list has both a condition and its negation, as in `a = 1 OR a <> 1`. */
function hasOpposites(operands: Condition[]): boolean {
  if (!operands.some(({ kind }) => kind === 'not')) return false;
  const keys = new Set(operands.map((operand) => JSON.stringify(operand)));
  return operands.some((operand) => operand.kind === 'not' && keys.has(JSON.stringify(operand.operand)));
}

/** The result of a comparison that is the same for every row, if that can be told. */
function knownResultOf(
  { operator, left, right }: Extract<Condition, { kind: 'compare' }>,
  scope: Scope,
): boolean | undefined {
  if (left.key === right.key) return operator === '=' || operator === 'like';
  if (operator === 'like') return /^%+$/.test(String(right.literal)) || undefined;
  if (typeof left.literal === 'number' && typeof right.literal === 'number')
    return { '=': 0, '<': -1, '>': 1 }[operator] === Math.sign(left.literal - right.literal);
  // A table that is joined to itself by one column matches each of its rows.
  const source = sourceOf(left, scope);
  return operator === '=' && source !== undefined && source === sourceOf(right, scope) ? true : undefined;
}

/** Whether this is `id IN (SELECT id FROM the_same_table)`. */
function selectsEveryRow({ left, subquery }: Extract<Condition, { kind: 'in' }>, scope: Scope): boolean {
  const inner = { tables: [subquery.table], own: [subquery.table] };
  const source = sourceOf(left, scope);
  return (
    source !== undefined && source === sourceOf(subquery.column, inner) && !narrows(subquery.where, inner)
  );
}

/** `table.column` for an operand that is only a column. */
function sourceOf({ isColumn, columns: [column] }: Operand, { tables, own }: Scope): string | undefined {
  if (!isColumn || !column) return undefined;
  const table = column.qualifier ? tables.find(({ alias }) => alias === column.qualifier) : own[0];
  return table && `${table.name}.${column.name}`;
}

/** Without the schema, a column that names no table has to be taken for the written table's. */
const readsOwn = ({ columns }: Operand, { own }: Scope): boolean =>
  columns.some(({ qualifier }) => !qualifier || own.some(({ alias }) => alias === qualifier));

/** Of the columns that a subquery reads, those that certainly belong to the statement around it. */
export const outerColumns = (columns: ColumnName[], innerTables: Table[]): ColumnName[] =>
  columns.filter(({ qualifier }) => qualifier && !innerTables.some(({ alias }) => alias === qualifier));
