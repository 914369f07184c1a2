// Judges statements with PostgreSQL's own parser. Importing this file loads the parser.

import {
  type A_Const,
  type AlterTableCmd,
  type ColumnRef,
  type DeleteStmt,
  type FuncCall,
  loadModule,
  type MergeStmt,
  type MergeWhenClause,
  type Node,
  parseSync,
  type RangeVar,
  type SubLink,
  type UpdateStmt,
} from 'libpg-query';
import { KiB } from '../../shared/limits.js';
import { offload } from '../../shared/threads/offload.js';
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
import { changesEveryRow, hides, overLimit, unparsed, uses } from './verdicts.js';

await loadModule();

/** Statements that run, or store for later, code that is only a string or a name to the parser. */
const OPAQUE: Record<string, string> = {
  DoStmt: 'DO',
  CallStmt: 'CALL',
  ExecuteStmt: 'EXECUTE',
  CreateFunctionStmt: 'CREATE FUNCTION or PROCEDURE',
  // Settings such as `archive_command` hold a command for the server's shell.
  AlterSystemStmt: 'ALTER SYSTEM',
};

/** For each statement, why it is a hazard, or undefined if it is not. */
function judgePostgres(statements: string[]): (string | undefined)[] {
  return statements.map((statement) => {
    try {
      // Every node is visited, because a DELETE can be in a WITH, an EXPLAIN, a PREPARE or a rule.
      let verdict: string | undefined;
      walk(parseSync(statement), (type, node) => {
        verdict ??= verdictOn(type, node);
      });
      return verdict;
    } catch (error) {
      return unparsed(error);
    }
  });
}

export const judge = offload(judgePostgres, {
  moduleUrl: import.meta.url,
  isLarge: ([statements]) => statements.reduce((sum, { length }) => sum + length, 0) > 2 * KiB,
  // Stopping the parser halfway would corrupt its memory.
  isStoppable: false,
  overLimit,
});

function verdictOn(type: string, node: unknown): string | undefined {
  if (/^Drop\w*Stmt$/.test(type)) return uses('DROP');
  if (OPAQUE[type]) return hides(OPAQUE[type]);
  switch (type) {
    case 'TruncateStmt':
      return uses('TRUNCATE');
    case 'AlterTableCmd':
      return verdictOnAlter(node as AlterTableCmd);
    case 'UpdateStmt': {
      const { relation, whereClause, fromClause } = node as UpdateStmt;
      return verdictOnRows('update', relation, [whereClause], fromClause);
    }
    case 'DeleteStmt': {
      const { relation, whereClause, usingClause } = node as DeleteStmt;
      return verdictOnRows('delete', relation, [whereClause], usingClause);
    }
    case 'MergeStmt':
      return verdictOnMerge(node as MergeStmt);
    case 'FuncCall':
      return namesIn((node as FuncCall).funcname)
        .at(-1)
        ?.startsWith('dblink')
        ? hides('dblink')
        : undefined;
    default:
      return undefined;
  }
}

function verdictOnAlter({ subtype, def }: AlterTableCmd): string | undefined {
  if (subtype === 'AT_DropColumn' || subtype === 'AT_DropConstraint') return uses('ALTER TABLE … DROP');
  const hasUsing = subtype === 'AT_AlterColumnType' && def && 'ColumnDef' in def && def.ColumnDef.raw_default;
  return hasUsing ? uses('ALTER TABLE … USING, which updates every row') : undefined;
}

function verdictOnMerge({
  relation,
  sourceRelation,
  joinCondition,
  mergeWhenClauses,
}: MergeStmt): string | undefined {
  return findAll<MergeWhenClause>(mergeWhenClauses, 'MergeWhenClause')
    .filter(({ commandType }) => commandType === 'CMD_UPDATE' || commandType === 'CMD_DELETE')
    .map(({ commandType, matchKind, condition }) =>
      verdictOnRows(
        commandType === 'CMD_UPDATE' ? 'update' : 'delete',
        relation,
        // NOT MATCHED BY SOURCE takes every row if the source is empty, so there the join does not count.
        matchKind === 'MERGE_WHEN_MATCHED' ? [joinCondition, condition] : [condition],
        sourceRelation,
      ),
    )
    .find(Boolean);
}

function verdictOnRows(
  verb: 'update' | 'delete',
  relation: RangeVar | undefined,
  conditions: (Node | undefined)[],
  joined: unknown,
): string | undefined {
  const table = tableOf(relation ?? {});
  const scope = { own: [table], tables: [table, ...tablesIn(joined)] };
  return narrows(allOf(conditions.map(conditionOf)), scope) ? undefined : changesEveryRow(verb, table);
}

const tableOf = ({ relname = '', alias }: RangeVar): Table => ({
  name: relname,
  alias: alias?.aliasname ?? relname,
});

const tablesIn = (tree: unknown): Table[] => findAll<RangeVar>(tree, 'RangeVar').map(tableOf);

const namesIn = (parts: Node[] = []): string[] =>
  parts.map((part) => ('String' in part ? String(part.String.sval) : '*'));

function conditionOf(node: Node | undefined): Condition {
  if (!node) return allOf([]);
  return structureOf(node) ?? { kind: 'other', operand: operandOf(node) };
}

function structureOf(node: Node): Condition | undefined {
  if ('BoolExpr' in node) {
    const operands = (node.BoolExpr.args ?? []).map(conditionOf);
    if (node.BoolExpr.boolop === 'NOT_EXPR') return not(operands[0] as Condition);
    return { kind: node.BoolExpr.boolop === 'AND_EXPR' ? 'and' : 'or', operands };
  }
  if ('BooleanTest' in node) {
    const { arg, booltesttype = '' } = node.BooleanTest;
    if (['IS_TRUE', 'IS_NOT_FALSE'].includes(booltesttype)) return conditionOf(arg);
    if (['IS_FALSE', 'IS_NOT_TRUE'].includes(booltesttype)) return not(conditionOf(arg));
  }
  if ('NullTest' in node && node.NullTest.nulltesttype === 'IS_NOT_NULL')
    return not(conditionOf({ NullTest: { ...node.NullTest, nulltesttype: 'IS_NULL' } }));
  if ('A_Expr' in node) {
    const { kind = '', name, lexpr, rexpr } = node.A_Expr;
    const [symbol = ''] = namesIn(name).slice(-1);
    const operators: Record<string, string | undefined> = {
      AEXPR_OP: symbol,
      AEXPR_NOT_DISTINCT: '=',
      AEXPR_DISTINCT: '<>',
    };
    const operator = symbol.startsWith('~~') && !kind.startsWith('AEXPR_OP_') ? 'like' : operators[kind];
    return operator && lexpr && rexpr ? comparison(operator, operandOf(lexpr), operandOf(rexpr)) : undefined;
  }
  if ('SubLink' in node && node.SubLink.subLinkType === 'ANY_SUBLINK' && node.SubLink.testexpr) {
    const subquery = subqueryOf(node.SubLink);
    return subquery && { kind: 'in', left: operandOf(node.SubLink.testexpr), subquery };
  }
  return undefined;
}

/** Undefined unless the subquery reads one column of one table, and only its WHERE can leave rows out. */
function subqueryOf({ subselect }: SubLink): Subquery | undefined {
  if (!subselect || !('SelectStmt' in subselect)) return undefined;
  const {
    targetList = [],
    fromClause = [],
    whereClause,
    limitCount,
    limitOffset,
    havingClause,
  } = subselect.SelectStmt;
  const [[target], [from]] = [targetList, fromClause];
  if (limitCount || limitOffset || havingClause || fromClause.length !== 1) return undefined;
  if (!target || !('ResTarget' in target) || !target.ResTarget.val || !from || !('RangeVar' in from))
    return undefined;
  return {
    column: operandOf(target.ResTarget.val),
    table: tableOf(from.RangeVar),
    where: conditionOf(whereClause),
  };
}

function operandOf(node: Node): Operand {
  return {
    key: keyOf(node),
    columns: columnsIn(node),
    isColumn: 'ColumnRef' in node,
    literal: 'A_Const' in node ? literalOf(node.A_Const) : undefined,
  };
}

/** The parser leaves out a value that is zero, false or empty. */
function literalOf({ ival, boolval, sval }: A_Const): Operand['literal'] {
  if (ival) return ival.ival ?? 0;
  return boolval ? (boolval.boolval ?? false) : sval?.sval;
}

function columnsIn(tree: unknown): ColumnName[] {
  const columns: ColumnName[][] = [];
  walk(tree, (type, node) => {
    if (type === 'ColumnRef') {
      const [name = '', qualifier] = namesIn((node as ColumnRef).fields).reverse();
      columns.push([{ qualifier, name }]);
    }
    if (type !== 'subselect') return undefined;
    columns.push(outerColumns(columnsIn(node), tablesIn(node)));
    return 'skip';
  });
  return columns.flat();
}
