import type { z } from 'zod';
import type { Json } from '../shared/json.js';
import type { NetworkRule } from '../shared/network/rule.js';
import type { Target, Targets } from '../shared/network/targets.js';
import type { RouteKind } from '../shared/routing-report.js';

/**
 * What the rest of Writ knows about an action type without running it. Nothing here has a default, because
 * policy, admission and recovery would then guess for a type whose author forgot to say.
 */
export interface ActionDefinition<
  Schema extends z.ZodType,
  Result,
  Role extends ActionRole,
  Needs extends ActionNeeds,
  Where extends Destination | undefined,
> {
  /** The schema of `actionPayload`. */
  payload: Schema;
  /** The fields of the Observation's `result`, for the SDK's types. Give `resultType<Fields>()`. */
  result: ResultType<Result>;
  /** Where the type may appear: in a request, in a capability's route, or anywhere. */
  role: Role;
  /** The sandbox, network, ticket scopes and artifacts that this payload needs. */
  needs(payload: z.output<Schema>): Needs;
  /**
   * Where the worker sends the action, and whether it writes there. Undefined if the worker sends nothing.
   * Throws an Error whose message names the cause if the payload names no usable target.
   */
  destination(payload: z.output<Schema>, network: NetworkContext): Where;
  /** The command or URL path that Cedar rules can match on. */
  policyFacts(payload: z.output<Schema>): PolicyFacts;
  /** How the action ranks among a capability's routes. Null for a type that cannot be a route. */
  routeKind: NoInfer<Role> extends 'request-only' ? null : (payload: z.output<Schema>) => RouteKind;
  /**
   * Returns the fields that may hold `{{placeholders}}`, each passed through `insert`. A placeholder in any
   * other field is refused, so `() => ({})` allows none.
   */
  fill(payload: z.output<Schema>, insert: Inserter): Partial<z.output<Schema>>;
}

/**
 * Where an action type may appear:
 * - `request-only`: only as the action of a request
 * - `route-only`: only as the action of a capability's route
 * - `any`: as either, and also as a probe, a compensation or a cancel
 */
export type ActionRole = 'any' | 'request-only' | 'route-only';

/** What an action asks of Writ. Policy and admission both work from this. */
export interface ActionNeeds {
  /**
   * Whether the action only reads its sandbox or may change it. False if it runs in no sandbox. A probe that
   * may change the sandbox runs on a copy.
   */
  sandbox: 'read' | 'write' | false;
  /**
   * Whether Writ opens the environment's network before the action. False for a channel that needs no
   * network, or that opens it itself, as `code` and `browser` do.
   */
  usesNetwork: boolean;
  /** The scopes that the ticket must hold, besides those of the destination. */
  scopes: string[];
  /** The URIs of the artifacts that the payload uses. */
  inputs: string[];
}

/** The needs of an action that runs in the worker and uses no artifact. */
export const NO_NEEDS = { sandbox: false, usesNetwork: false, scopes: [], inputs: [] } satisfies ActionNeeds;

/** Where the worker sends an action. Only HTTP can go to a host that is not a target. */
export interface Destination<Kind extends Target = Target> {
  name?: string;
  target?: Kind;
  /** Anything that is not known to be a read is a write. */
  writes: boolean;
  /** Whether the action goes to a persistent environment's own loopback. */
  isInside?: boolean;
}

/** The destination of an action type that always names its target. */
export interface TargetDestination<Kind extends Target> extends Destination<Kind> {
  name: string;
  target: Kind;
}

export interface NetworkContext {
  targets: Targets;
  /** The request's `environment.network`. */
  network: { mode: 'none' | 'allowlist' | 'audited'; allow: NetworkRule[]; readOnly: boolean };
  isPersistent?: boolean;
}

/** What a policy sees besides the payload. Cedar cannot join a list or parse a URL, so each is one string. */
export interface PolicyFacts {
  /** All the program text in the payload: commands, source code, SQL or keystrokes. */
  command?: string;
  /** The URL's path, in canonical form. */
  path?: string;
}

/** The ways in which a `{{placeholder}}` can go into a payload as data. */
export interface Inserter {
  /** Inserts each value as text. */
  text<T>(template: T): T;
  /** A string that is only a placeholder takes the type of its value. */
  values<T extends Json | undefined>(template: T): T;
  /** Percent-encodes the value. */
  urlPart(template: string): string;
}

/** Carries a type, and holds nothing at run time. */
export interface ResultType<Fields> {
  readonly fields?: Fields;
}

export const resultType = <Fields>(): ResultType<Fields> => ({});

export function defineAction<
  Schema extends z.ZodType,
  Result,
  Role extends ActionRole,
  Needs extends ActionNeeds,
  Where extends Destination | undefined,
>(
  definition: ActionDefinition<Schema, Result, Role, Needs, Where>,
): ActionDefinition<Schema, Result, Role, Needs, Where> {
  return definition;
}
