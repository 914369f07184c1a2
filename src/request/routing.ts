import { routeKindOf } from '../channels/actions.js';
import type { ErrorCode, Failure } from '../shared/errors.js';
import type { Outcome } from '../shared/outcome.js';
import type { FactorScores, RouteKind, RoutingReport } from '../shared/routing-report.js';
import type { ExecutionRequest } from './request.js';

/**
 * The fixed scores of each kind of route, from 0 (worst) to 1. The kinds are:
 * - `structured`: an HTTP, SQL or MCP call
 * - `shell`: a command, a code cell, a file action or a port check
 * - `dom`: browser steps that find elements by selector
 * - `visual`: browser steps that click on coordinates
 * - `desktop`: mouse and keyboard input to a screen
 * - `person`: instructions for a human to carry out
 */
const SCORES_BY_KIND: Record<RouteKind, Pick<FactorScores, 'determinism' | 'auditability' | 'security'>> = {
  structured: { determinism: 1, auditability: 1, security: 1 },
  shell: { determinism: 0.8, auditability: 0.8, security: 0.8 },
  dom: { determinism: 0.6, auditability: 0.7, security: 0.5 },
  visual: { determinism: 0.3, auditability: 0.4, security: 0.5 },
  desktop: { determinism: 0.2, auditability: 0.3, security: 0.3 },
  person: { determinism: 0, auditability: 0, security: 0 },
};

/**
 * The weight of each factor in a route's score. Latency and cost weigh too little to make up for a worse
 * kind, so a browser route beats an API route only when the API route often fails.
 */
const WEIGHTS: FactorScores = {
  determinism: 0.2,
  auditability: 0.15,
  security: 0.15,
  success: 0.46,
  latency: 0.02,
  cost: 0.02,
};
/** Each route starts with this many assumed successes, so that a single failure changes its score little. */
const ASSUMED_SUCCESSES = 5;
/** A route whose median duration is this long scores 0.5 for latency. */
const HALF_SCORE_LATENCY_MS = 10_000;

/** One earlier use of a route. */
export interface Trial {
  succeeded: boolean;
  durationMs: number;
}

export interface RankedRoute {
  name: string;
  /** The route's index in the capability's `routes`. */
  index: number;
  kind: RouteKind;
  /** The weighted sum of `marks`. */
  score: number;
  /** The route's score for each factor, from 0 to 1. */
  marks: FactorScores;
  /** Set if the route could not be used, or was tried and provably had no effect. */
  failure?: Failure;
}

/** The progress of one operation through its capability's routes. Stored with the operation. */
export interface Routing {
  capability: string;
  /** Best first. */
  ranked: RankedRoute[];
  /** The index in `ranked` of the current route. */
  at: number;
  /** When the current route was chosen. */
  since: string;
}

const rounded = (value: number): number => Math.round(1000 * value) / 1000;
const factors = Object.keys(WEIGHTS) as (keyof FactorScores)[];

/**
 * Sorts routes best first, keeping the operator's order for ties. `trials[i]` is the history of `routes[i]`.
 * A `person` route always comes last: a human who was asked may act at any later time, so a fallback after
 * that could repeat the effect.
 */
export function rank(routes: ExecutionRequest[], trials: Trial[][]): RankedRoute[] {
  const highestCost = Math.max(...routes.map(({ capability }) => capability?.route?.cost ?? 0));
  return routes
    .map((route, index): RankedRoute => {
      const { name = '', cost = 0 } = route.capability?.route ?? {};
      const kind = routeKindOf(route);
      const history = trials[index] ?? [];
      const successDurations = history
        .flatMap(({ succeeded, durationMs }) => (succeeded ? [durationMs] : []))
        .sort((a, b) => a - b);
      const medianMs = successDurations[Math.floor(successDurations.length / 2)] ?? 0;
      const marks = {
        ...SCORES_BY_KIND[kind],
        success: rounded(
          (successDurations.length + ASSUMED_SUCCESSES) / (history.length + ASSUMED_SUCCESSES),
        ),
        // In whole seconds, so that noise does not reorder quick routes.
        latency: rounded(
          HALF_SCORE_LATENCY_MS / (HALF_SCORE_LATENCY_MS + 1000 * Math.floor(medianMs / 1000)),
        ),
        cost: highestCost > 0 ? rounded(1 - cost / highestCost) : 1,
      };
      return {
        name,
        index,
        kind,
        marks,
        score: rounded(factors.reduce((sum, factor) => sum + WEIGHTS[factor] * marks[factor], 0)),
      };
    })
    .sort((a, b) => Number(a.kind === 'person') - Number(b.kind === 'person') || b.score - a.score);
}

export const currentOf = ({ ranked, at }: Routing): RankedRoute => ranked[at] as RankedRoute;

/** The routes that are left to fall back to, best first. */
export const untriedOf = ({ ranked, at }: Routing): RankedRoute[] =>
  ranked.slice(at + 1).filter(({ failure }) => !failure);

/** Errors that are specific to one route, so that another route may still work. */
const ROUTE_FAULTS: ErrorCode[] = [
  'target_unreachable',
  'egress_blocked',
  'secret_missing',
  'login_required',
  'provision_failed',
  'sandbox_lost',
  'profile_in_use',
  'profile_unavailable',
  'volume_in_use',
  'step_failed',
  'timeout',
  'out_of_memory',
];
/** The endpoint is missing (404, 405, 410) or rate-limited (429), so another route may still work. */
const FALLBACK_STATUSES: unknown[] = [404, 405, 410, 429];

/**
 * Whether the route itself failed, so that another route may be tried. False when the target refused the
 * action (a 403, say), or when a safety condition such as a browser step's `require` was not met: a fallback
 * would bypass that protection.
 */
export function isFaultOfRoute({ error, result }: Outcome): boolean {
  if (error?.code === 'http_error') return FALLBACK_STATUSES.includes(result?.status);
  return error !== undefined && ROUTE_FAULTS.includes(error.code);
}

/** Explains to the caller which route was chosen, and why each other route was not. */
export function reportOfRouting(routing: Routing): RoutingReport {
  const chosen = currentOf(routing);
  const whyNot = ({ kind, marks, failure }: RankedRoute): string => {
    if (failure) return `It had no effect (${failure.code}): ${failure.message}`;
    if (kind === 'person') return 'A person is asked last.';
    const worse = factors.filter((factor) => marks[factor] < chosen.marks[factor]);
    return worse.length > 0
      ? `It ranks below ${chosen.name} in ${worse.join(', ')}.`
      : `It ranks equal to ${chosen.name}, and is listed later.`;
  };
  return {
    chosen: chosen.name,
    routes: routing.ranked.map((route) => {
      const { index, failure, ...shown } = route;
      return route === chosen ? shown : { ...shown, whyNot: whyNot(route) };
    }),
  };
}
