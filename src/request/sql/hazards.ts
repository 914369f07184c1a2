import type { Action } from '../../channels/actions.js';
import { type SqlPayload, statementsOf } from '../../channels/sql/action.js';
import { WritError } from '../../shared/errors.js';
import { ownValue } from '../../shared/json.js';
import { KiB, limits } from '../../shared/limits.js';
import type { Targets } from '../../shared/network/targets.js';
import { formatBytes } from '../../shared/text.js';
import type { Requester } from '../../shared/threads/offload.js';
import type { Grant } from '../../shared/ticket.js';
import type { ExecutionRequest } from '../request.js';
import { unparsed } from './verdicts.js';

/** SQL that destroys data wholesale, or that may do so for all that Writ can tell. */
interface Hazard {
  /** The risk that the action has because of it. */
  grant: Grant;
  /** For an approver, such as "its SQL uses TRUNCATE". */
  reason: string;
}

/** The hazard of each action that has one, by the action's payload. */
export type Hazards = Map<unknown, Hazard>;

/** Above this length, a write's plain INSERTs are not parsed. A long list of values takes the parsers seconds. */
const BULK_CHARACTERS = 32 * KiB;

/** Each parser is loaded when the first write needs it. */
const dialects = {
  postgres: () => import('./postgres.js'),
  mysql: () => import('./mysql.js'),
};

/**
 * Parses the SQL that the routes would write with. Policy and admission both call this, so they agree on the risk.
 * Reads are not parsed, since the server keeps them from writing, and a compensation gets a ticket of its own.
 */
export async function hazardsOf(
  requester: Requester,
  routes: ExecutionRequest[],
  targets: Targets,
): Promise<Hazards> {
  const hazards: Hazards = new Map();
  const actions = routes.flatMap((route): Action | Action[] =>
    route.recovery.cancel ? [route, route.recovery.cancel.action] : route,
  );
  for (const { actionType, actionPayload: payload } of actions) {
    if (actionType !== 'sql' || !payload.write) continue;
    const target = ownValue(targets, payload.target);
    if (target?.kind !== 'postgres' && target?.kind !== 'mysql') continue;
    const reason = await findHazard(requester, payload, target.kind);
    const risk = target.risk.destructive ?? 'high';
    if (reason) hazards.set(payload, { reason, grant: { targets: [payload.target], scopes: [], risk } });
  }
  return hazards;
}

export const grantsOfHazards = (hazards: Hazards): Grant[] => [...hazards.values()].map(({ grant }) => grant);

async function findHazard(
  requester: Requester,
  payload: SqlPayload,
  dialect: keyof typeof dialects,
): Promise<string | undefined> {
  const statements = statementsOf(payload).map(({ query }) => query);
  const distinct = [...new Set(statements)];
  const toParse =
    lengthOf(distinct) > BULK_CHARACTERS
      ? distinct.filter((statement) => !isPlainInsert(statement))
      : distinct;
  if (toParse.length === 0) return undefined;
  if (lengthOf(toParse) > limits.sqlParsedCharacters)
    return `its SQL ${unparsed(`it is longer than ${formatBytes(limits.sqlParsedCharacters)}`)}`;

  const { judge } = await dialects[dialect]();
  try {
    const verdicts = await judge(requester, toParse);
    const reasons = toParse.flatMap((statement, at) => {
      const subject =
        statements.length > 1 ? `its SQL statement ${statements.indexOf(statement) + 1}` : 'its SQL';
      return verdicts[at] ? `${subject} ${verdicts[at]}` : [];
    });
    const more = reasons.length > 3 ? [`and ${reasons.length - 3} more`] : [];
    return [...reasons.slice(0, 3), ...more].join('; ') || undefined;
  } catch (error) {
    if (!(error instanceof WritError)) throw error;
    return `its SQL ${unparsed(error.problem)}`;
  }
}

const lengthOf = (statements: string[]): number => statements.reduce((sum, { length }) => sum + length, 0);

/**
 * Lets a bulk load through without parsing it. In both dialects, only a WITH before an INSERT can hold an UPDATE or a
 * DELETE, and the server refuses a second statement.
 */
const isPlainInsert = (statement: string): boolean =>
  /^\s*insert\s/i.test(statement) && !/dblink/i.test(statement);
