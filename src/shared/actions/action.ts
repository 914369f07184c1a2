import type { z } from 'zod';

/** What an action asks of Writ. Policy and admission both work from this. */
export interface ActionNeeds {
  /** False when the action can change nothing, so that a check may run it in place. */
  writes: boolean;
  /** Whether it gets the environment's network. */
  usesNetwork?: boolean;
  scopes: string[];
  /** Artifact URIs that the payload brings in. */
  inputs: string[];
  /** Payload fields in use that no provider offers yet. */
  unsupported: string[];
}

export interface ActionDefinition<Schema extends z.ZodType> {
  payload: Schema;
  needs(payload: z.output<Schema>): ActionNeeds;
}

export function defineAction<Schema extends z.ZodType>(
  definition: ActionDefinition<Schema>,
): ActionDefinition<Schema> {
  return definition;
}
