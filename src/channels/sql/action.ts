import { z } from 'zod';
import { textWithoutNul } from '../../shared/fields.js';
import type { Json, JsonObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { targetNamed } from '../../shared/network/targets.js';
import { defineAction, NO_NEEDS, resultType } from '../define-action.js';
import type { Truncation } from '../result-fields.js';
import { findStatementFlaw } from './action-statements.js';

const text = textWithoutNul.superRefine((query, context) => {
  const message = findStatementFlaw(query);
  if (message) context.addIssue({ code: 'custom', message });
});
const params = z.array(z.json()).max(limits.sqlParameters);
const listedStatement = z.union([text, z.strictObject({ query: text, params: params.optional() })]);

const payload = z
  .strictObject({
    target: z.string(),
    query: z.union(
      [text, z.array(listedStatement).min(1).max(limits.sqlStatements)],
      'must be a statement, or a list of them, each text or { query, params }',
    ),
    params: params.optional(),
    write: z.boolean().default(false),
    maxRows: z.int().min(0).optional(),
    transaction: z.boolean().optional(),
    format: z.enum(['jsonl', 'csv']).default('jsonl'),
  })
  .refine(
    ({ query, params }) =>
      typeof query === 'string' ||
      !params?.length ||
      (params.length === query.length &&
        params.every(Array.isArray) &&
        query.every((statement) => typeof statement === 'string')),
    {
      path: ['params'],
      message: 'must hold one list for each statement; or write each as { query, params }',
    },
  )
  .superRefine(({ query, write, maxRows, transaction }, context) => {
    const refuse = (field: string, message: string): void =>
      context.addIssue({ code: 'custom', path: [field], message });
    if (transaction !== false) return;
    if (!write) refuse('transaction', 'false needs write: true, because only a transaction can be read-only');
    if (maxRows !== undefined) refuse('maxRows', 'needs a transaction to roll back; drop transaction: false');
    if (Array.isArray(query) && query.length > 1)
      refuse('query', 'must be one statement with transaction: false; send each as its own action');
  });

export type SqlPayload = z.output<typeof payload>;

export interface Statement {
  query: string;
  params?: Json[];
}

export function statementsOf({ query, params }: SqlPayload): Statement[] {
  if (typeof query === 'string') return [{ query, params }];
  return query.map((statement, at) =>
    typeof statement === 'string' ? { query: statement, params: params?.[at] as Json[] } : statement,
  );
}

export const sql = defineAction({
  payload,
  result: resultType<
    Truncation & { columns: string[]; rows: JsonObject[]; rowCount: number; insertId?: string }
  >(),
  role: 'any',
  needs: () => NO_NEEDS,
  destination: ({ target, write }, { targets }) => ({
    name: target,
    target: targetNamed(targets, target, 'postgres', 'mysql'),
    writes: write,
  }),
  policyFacts: (given) => ({
    command: statementsOf(given)
      .map(({ query }) => query)
      .join(';\n'),
  }),
  routeKind: () => 'structured',
  fill: ({ query, params }, insert) => ({
    params: insert.values(params),
    query: Array.isArray(query)
      ? query.map((statement) =>
          typeof statement === 'string'
            ? statement
            : { ...statement, params: insert.values(statement.params) },
        )
      : query,
  }),
});
