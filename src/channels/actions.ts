import { z } from 'zod';
import { messageOf, WritError } from '../shared/errors.js';
import { browser } from './browser/action.js';
import { code } from './code/action.js';
import type { ActionNeeds, Destination, Inserter, NetworkContext } from './define-action.js';
import { desktop } from './desktop/action.js';
import { environmentAction } from './environment/action.js';
import { files } from './files/action.js';
import { http } from './http/action.js';
import { mcp } from './mcp/action.js';
import { person } from './person/action.js';
import { processAction } from './process/action.js';
import { shell } from './shell/action.js';
import { sql } from './sql/action.js';
import { ssh } from './ssh/action.js';
import { tcp } from './tcp/action.js';
import { template } from './template/action.js';
import { verify } from './verify/action.js';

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
export function destinationOf(
  action: Action,
  surroundings: NetworkContext,
  path = 'actionPayload',
): Destination | undefined {
  try {
    return definitions[action.actionType].destination?.(action.actionPayload as never, surroundings);
  } catch (cause) {
    throw new WritError('invalid_request', `${path}: ${messageOf(cause)}.`);
  }
}

export function insertInto({ actionType, actionPayload }: Action, insert: Inserter): Action {
  const filled = definitions[actionType].fill(actionPayload as never, insert);
  return { actionType, actionPayload: { ...actionPayload, ...filled } } as Action;
}
