import { z } from 'zod';
import type { ActionNeeds } from './action.js';
import { files } from './files.js';
import { shell } from './shell.js';
import { verify } from './verify.js';

const definitions = { shell, files, verify };

export type ActionType = keyof typeof definitions;
export type PayloadOf<Type extends ActionType> = z.output<(typeof definitions)[Type]['payload']>;
export type Action = {
  [Type in ActionType]: { actionType: Type; actionPayload: PayloadOf<Type> };
}[ActionType];

export const actionTypes = Object.keys(definitions) as ActionType[];

/** An object with `actionType`, the matching `actionPayload`, and the fields in `shape`. */
export function actionSchema<Shape extends z.ZodRawShape>(
  types: ActionType[],
  shape: Shape,
): z.ZodType<Action & z.output<z.ZodObject<Shape>>> {
  const variants = types.map((type) =>
    z.strictObject({
      ...shape,
      actionType: z.literal(type),
      actionPayload: definitions[type].payload,
    }),
  );
  return z.discriminatedUnion('actionType', variants as unknown as [z.ZodObject], {
    error: (issue) => (issue.code === 'invalid_union' ? `must be one of ${types.join(', ')}` : undefined),
  }) as unknown as z.ZodType<Action & z.output<z.ZodObject<Shape>>>;
}

export function needsOfAction({ actionType, actionPayload }: Action): ActionNeeds {
  return definitions[actionType].needs(actionPayload as never);
}
