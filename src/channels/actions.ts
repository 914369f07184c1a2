import { z } from 'zod';
import { messageOf, WritError } from '../shared/errors.js';
import type { RouteKind } from '../shared/routing-report.js';
import * as declared from './action-types.js';
import type {
  ActionNeeds,
  ActionRole,
  Destination,
  Inserter,
  NetworkContext,
  PolicyFacts,
} from './define-action.js';

type Definitions = typeof declared;
const definitions: Definitions = declared;

export type ActionType = keyof Definitions;
export type ActionTypeWith<Role extends ActionRole> = {
  [Type in ActionType]: Definitions[Type]['role'] extends Role ? Type : never;
}[ActionType];
type PayloadOf<Type extends ActionType> = z.output<Definitions[Type]['payload']>;
/** A payload as the caller writes it, before defaults are applied. */
export type DraftOf<Type extends ActionType> = z.input<Definitions[Type]['payload']>;
export type ResultOf<Type extends ActionType> = NonNullable<Definitions[Type]['result']['fields']>;
export type Action = {
  [Type in ActionType]: { actionType: Type; actionPayload: PayloadOf<Type> };
}[ActionType];

export const actionTypes = Object.keys(definitions) as ActionType[];

export const actionTypesWith = (...roles: ActionRole[]): ActionType[] =>
  actionTypes.filter((type) => roles.includes(definitions[type].role));

/**
 * An object with `actionType`, the matching `actionPayload`, and the fields in `shape`.
 * `listed` names the types that the error for an unknown type suggests.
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
  return definitions[actionType].needs(actionPayload as never);
}

/**
 * Where the worker sends the action, or undefined if it sends nothing, as for a sandboxed action. `path` is
 * how an error message names the payload.
 */
export function destinationOf(
  action: Action,
  network: NetworkContext,
  path = 'actionPayload',
): Destination | undefined {
  try {
    return definitions[action.actionType].destination(action.actionPayload as never, network);
  } catch (cause) {
    throw new WritError('invalid_request', `${path}: ${messageOf(cause)}.`);
  }
}

export function policyFactsOf({ actionType, actionPayload }: Action): PolicyFacts {
  return definitions[actionType].policyFacts(actionPayload as never);
}

export function routeKindOf({ actionType, actionPayload }: Action): RouteKind {
  const { routeKind } = definitions[actionType];
  if (!routeKind) throw new WritError('invalid_request', `${actionType} cannot be a capability's route.`);
  return routeKind(actionPayload as never);
}

/** Returns the action with the placeholders in its fillable fields replaced by `insert`. */
export function insertInto({ actionType, actionPayload }: Action, insert: Inserter): Action {
  const filled = definitions[actionType].fill(actionPayload as never, insert);
  return { actionType, actionPayload: { ...actionPayload, ...filled } } as Action;
}
