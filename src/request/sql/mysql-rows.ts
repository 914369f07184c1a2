// Judges an UPDATE or DELETE in the tree of Apache DataFusion's SQL parser.

import {
  allOf,
  type ColumnName,
  type Condition,
  comparison,
  narrows,
  not,
  type Operand,
  outerColumns,
  type Subquery,
  type Table,
} from './conditions.js';
import { findAll, keyOf, walk } from './syntax-tree.js';
import { changesEveryRow } from './verdicts.js';

// The parts of the tree that are read here. The library's own types describe an older tree.

type Identifier = { value: string };
type ObjectName = { Identifier: Identifier }[];
type TableNode = { name: ObjectName; alias?: { name: Identifier } };
type JoinConstraint = { On?: Expression; Using?: ObjectName[] };
type From = { relation: { Table?: TableNode }; joins: { join_operator: Record<string, JoinConstraint> }[] };
type Select = {
  projection: { UnnamedExpr?: Expression }[];
  from: From[];
  selection?: Expression;
  having?: Expression;
};
type Query = { body: { Select?: Select }; limit_clause?: unknown };

interface Expression {
  BinaryOp?: { left: Expression; op: string; right: Expression };
  UnaryOp?: { op: string; expr: Expression };
  Nested?: Expression;
  IsTrue?: Expression;
  IsNotFalse?: Expression;
  IsFalse?: Expression;
  IsNotTrue?: Expression;
  IsNull?: Expression;
  IsNotNull?: Expression;
  Like?: { negated: boolean; expr: Expression; pattern: Expression };
  In?: { negated: boolean; expr: Expression; target: { Subquery?: Query } };
  Identifier?: Identifier;
  CompoundIdentifier?: Identifier[];
  Value?: {
    value: { Number?: [string]; Boolean?: boolean; SingleQuotedString?: string; Placeholder?: string };
  };
}

const OPERATORS: Record<string, string | undefined> = {
  Eq: '=',
  Spaceship: '=',
  NotEq: '<>',
  Lt: '<',
  LtEq: '<=',
  Gt: '>',
  GtEq: '>=',
};

export function verdictOnUpdate(node: unknown): string | undefined {
  const { table, assignments, selection } = node as {
    table?: From;
    assignments: unknown;
    selection?: Expression;
  };
  // Other nodes have the same name, such as the wrapper that an UPDATE gets after a WITH.
  if (!table) return undefined;
  const qualifiers = findAll<ObjectName>(assignments, 'ColumnName').map((name) => namesIn(name).at(-2));
  const tables = joinedTablesIn(table);
  const named = tables.filter(({ alias }) => qualifiers.includes(alias));
  // A column that names no table may belong to any of them.
  const written = qualifiers.includes(undefined) || named.length === 0 ? tables : named;
  return verdictOnRows('update', written, [table], selection);
}

export function verdictOnDelete(node: unknown): string | undefined {
  const { tables, from, using, selection } = node as {
    tables: ObjectName[];
    from?: Record<string, From[]>;
    using?: From[];
    selection?: Expression;
  };
  if (!from) return undefined;
  const listed = Object.values(from).flat();
  const sources = using ?? listed;
  const aliases =
    tables.length > 0
      ? tables.map((name) => namesIn(name).at(-1))
      : joinedTablesIn(listed).map(({ alias }) => alias);
  const written = joinedTablesIn(sources).filter(({ alias }) => aliases.includes(alias));
  return verdictOnRows('delete', written, sources, selection);
}

function verdictOnRows(
  verb: 'update' | 'delete',
  written: Table[],
  sources: From[],
  selection: Expression | undefined,
): string | undefined {
  if (written.length === 0) throw new Error(`it is not clear which table it would ${verb}`);
  const tables = joinedTablesIn(sources);
  // Names are compared here without their case and database, but the server may tell `a` from `A`.
  if (new Set(tables.map(({ alias }) => alias)).size < tables.length)
    throw new Error('two of its tables go by one name; give each an alias of its own');
  const joins = sources.flatMap((source) =>
    source.joins.flatMap((join) => Object.entries(join.join_operator)),
  );
  const isInner = ([type]: [string, JoinConstraint]): boolean => !/^(Left|Right|Full)/.test(type);
  const where = conditionOf(selection);
  const filter = allOf([where, ...joins.filter(isInner).map(conditionOfJoin)]);
  const outerJoins = allOf(joins.filter((join) => !isInner(join)).map(conditionOfJoin));
  const whole = written.find((table) => {
    const scope = { tables, own: [table] };
    // An outer join leaves no row out, but it lets the WHERE choose rows by what they were joined to.
    return (
      !narrows(filter, scope) && !(narrows(outerJoins, scope) && narrows(where, { tables, own: tables }))
    );
  });
  return whole && changesEveryRow(verb, whole);
}

const conditionOfJoin = ([, { On, Using }]: [string, JoinConstraint]): Condition =>
  Using ? { kind: 'other', operand: operandOf({ Identifier: Using[0]?.[0]?.Identifier }) } : conditionOf(On);

const namesIn = (name: ObjectName): string[] => name.map(({ Identifier }) => Identifier.value.toLowerCase());

function tableOf({ name, alias }: TableNode): Table {
  const own = String(namesIn(name).at(-1));
  return { name: own, alias: alias?.name.value.toLowerCase() ?? own };
}

/** The tables of a FROM, without those of its subqueries. */
function joinedTablesIn(from: unknown): Table[] {
  const tables: Table[] = [];
  walk(from, (field, node) => {
    if (field === 'Table') tables.push(tableOf(node as TableNode));
    return field === 'body' ? 'skip' : undefined;
  });
  return tables;
}

function conditionOf(node: Expression | undefined): Condition {
  if (!node) return allOf([]);
  return structureOf(node) ?? { kind: 'other', operand: operandOf(node) };
}

function structureOf(node: Expression): Condition | undefined {
  const { BinaryOp, UnaryOp, Like, In } = node;
  const same = node.Nested ?? node.IsTrue ?? node.IsNotFalse;
  if (same) return conditionOf(same);
  const opposite = node.IsFalse ?? node.IsNotTrue ?? (UnaryOp?.op === 'Not' ? UnaryOp.expr : undefined);
  if (opposite) return not(conditionOf(opposite));
  if (node.IsNotNull) return not(conditionOf({ IsNull: node.IsNotNull }));
  if (BinaryOp) {
    const { left, op, right } = BinaryOp;
    if (op === 'And' || op === 'Or')
      return { kind: op === 'And' ? 'and' : 'or', operands: [conditionOf(left), conditionOf(right)] };
    const operator = OPERATORS[op];
    return operator ? comparison(operator, operandOf(left), operandOf(right)) : undefined;
  }
  if (Like && !Like.negated) return comparison('like', operandOf(Like.expr), operandOf(Like.pattern));
  const subquery = In && !In.negated ? subqueryOf(In.target.Subquery) : undefined;
  return In && subquery && { kind: 'in', left: operandOf(In.expr), subquery };
}

/** Undefined unless the subquery reads one column of one table, and only its WHERE can leave rows out. */
function subqueryOf(query: Query | undefined): Subquery | undefined {
  const select = query?.body.Select;
  if (!select || query.limit_clause || select.having || select.from.length !== 1) return undefined;
  const [column, from] = [select.projection[0]?.UnnamedExpr, select.from[0]];
  if (!column || !from?.relation.Table || from.joins.length > 0) return undefined;
  return {
    column: operandOf(column),
    table: tableOf(from.relation.Table),
    where: conditionOf(select.selection),
  };
}

function operandOf(node: Expression): Operand {
  if (node.Nested) return operandOf(node.Nested);
  assertNoBareOr(node);
  const { Number: digits, Boolean: truth, SingleQuotedString: text } = node.Value?.value ?? {};
  const key = keyOf(node).toLowerCase();
  return {
    // Each `?` stands for another value, so an operand that has one keeps its position in the key.
    key: key.includes('"placeholder"') ? JSON.stringify(node) : key,
    columns: columnsIn(node),
    isColumn: Boolean(node.Identifier ?? node.CompoundIdentifier),
    literal: digits ? Number(digits[0]) : (truth ?? text),
  };
}

/** After some operators, such as BINARY, the parser takes in an OR that the server would leave outside. */
function assertNoBareOr(operand: Expression): void {
  walk(operand, (field, value) => {
    if (field === 'op' && value === 'Or') throw new Error('an OR in it is ambiguous without parentheses');
    return ['Nested', 'Function', 'Case', 'body'].includes(field) ? 'skip' : undefined;
  });
}

function columnsIn(tree: unknown): ColumnName[] {
  const columns: ColumnName[][] = [];
  walk(tree, (field, node) => {
    if (field === 'body') {
      columns.push(outerColumns(columnsIn(node), findAll<TableNode>(node, 'Table').map(tableOf)));
      return 'skip';
    }
    if (field === 'Identifier' || field === 'CompoundIdentifier') {
      const parts = [node as Identifier | Identifier[]].flat().map(({ value }) => value.toLowerCase());
      if (!parts[0]?.startsWith('@')) columns.push([{ qualifier: parts.at(-2), name: String(parts.at(-1)) }]);
    }
    // These hold the names of functions, types and collations.
    return ['name', 'data_type', 'collation'].includes(field) ? 'skip' : undefined;
  });
  return columns.flat();
}
