import type { z } from 'zod';
import type { Environment } from '../request/environment.js';
import type { Json } from '../shared/json.js';
import type { Target, Targets } from '../shared/network/targets.js';

/** What an action asks of Writ. Policy and admission both work from this. */
export interface ActionNeeds {
  /** Absent for an action that runs in no sandbox. One that only reads it may run in place as a probe. */
  sandbox?: 'read' | 'write';
  /** Whether it gets the environment's network from start to end. A companion opens its own. */
  usesNetwork?: boolean;
  scopes?: string[];
  /** Artifact URIs that the payload brings in. */
  inputs?: string[];
}

/** Where an action that Writ sends itself goes. Only HTTP can go to a host that is no target. */
export interface Destination<Kind extends Target = Target> {
  name?: string;
  target?: Kind;
  /** Anything that is not known to be a read is a write. */
  writes: boolean;
  /** It goes to a lasting environment's own loopback. */
  isInside?: boolean;
}

export interface NetworkContext {
  targets: Targets;
  network: Environment['network'];
  isPersistent?: boolean;
}

/** The ways in which a `{{placeholder}}` can go into a payload as data. */
export interface Inserter {
  text<T>(template: T): T;
  /** A string that is only a placeholder takes the type of its value. */
  values<T extends Json | undefined>(template: T): T;
  /** Percent-encoded. */
  urlPart(template: string): string;
}

export interface ActionDefinition<Schema extends z.ZodType> {
  payload: Schema;
  needs?(payload: z.output<Schema>): ActionNeeds;
  /** Throws an Error whose message names the cause. */
  destination?(payload: z.output<Schema>, surroundings: NetworkContext): Destination | undefined;
  /** The fields that may hold placeholders, filled. One in any other field is refused. */
  fill(payload: z.output<Schema>, insert: Inserter): Partial<z.output<Schema>>;
}

export function defineAction<Schema extends z.ZodType>(
  definition: ActionDefinition<Schema>,
): ActionDefinition<Schema> {
  return definition;
}
