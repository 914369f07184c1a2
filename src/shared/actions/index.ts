import { z } from 'zod';
import { messageOf, WritError } from '../errors.js';
import type { ActionNeeds, Aim, Inserter, Surroundings } from './action.js';
import { browser } from './browser.js';
import { code } from './code.js';
import { desktop } from './desktop.js';
import { environmentAction } from './environment.js';
import { files } from './files.js';
import { http } from './http.js';
import { mcp } from './mcp.js';
import { person } from './person.js';
import { processAction } from './process.js';
import { shell } from './shell.js';
import { sql } from './sql.js';
import { ssh } from './ssh.js';
import { tcp } from './tcp.js';
import { template } from './template.js';
import { verify } from './verify.js';

const definitions = {
  shell,
  files,
  http,
  sql,
  mcp,
  ssh,
  code,
  browser,
  desktop,
  process: processAction,
  tcp,
  environment: environmentAction,
  template,
  verify,
  person,
};

export type ActionType = keyof typeof definitions;
export type PayloadOf<Type extends ActionType> = z.output<(typeof definitions)[Type]['payload']>;
export type DraftOf<Type extends ActionType> = z.input<(typeof definitions)[Type]['payload']>;
export type Action = {
  [Type in ActionType]: { actionType: Type; actionPayload: PayloadOf<Type> };
}[ActionType];

export const actionTypes = Object.keys(definitions) as ActionType[];

/**
 * An object with `actionType`, the matching `actionPayload`, and the fields in `shape`.
 * `listed` is what an error offers.
 */
export function actionSchema<Shape extends z.ZodRawShape>(
  types: ActionType[],
  shape: Shape,
  listed: string[] = types,
): z.ZodType<Action & z.output<z.ZodObject<Shape>>> {
  const variants = types.map((type) =>
    z.strictObject({
      ...shape,
      actionType: z.literal(type),
      actionPayload: definitions[type].payload,
    }),
  );
  return z.discriminatedUnion('actionType', variants as unknown as [z.ZodObject], {
    error: (issue) => (issue.code === 'invalid_union' ? `must be one of ${listed.join(', ')}` : undefined),
  }) as unknown as z.ZodType<Action & z.output<z.ZodObject<Shape>>>;
}

export function needsOfAction({ actionType, actionPayload }: Action): ActionNeeds {
  return definitions[actionType].needs?.(actionPayload as never) ?? {};
}

/** Undefined for an action that Writ does not send anywhere itself. `path` is for an error. */
export function aimOf(action: Action, surroundings: Surroundings, path = 'actionPayload'): Aim | undefined {
  try {
    return definitions[action.actionType].aim?.(action.actionPayload as never, surroundings);
  } catch (cause) {
    throw new WritError('invalid_request', `${path}: ${messageOf(cause)}.`);
  }
}

export function insertInto({ actionType, actionPayload }: Action, insert: Inserter): Action {
  const filled = definitions[actionType].fill(actionPayload as never, insert);
  return { actionType, actionPayload: { ...actionPayload, ...filled } } as Action;
}
