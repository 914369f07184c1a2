import { routeKindOf } from '../channels/actions.js';
import type { ErrorCode, Failure } from '../shared/errors.js';
import type { Outcome } from '../shared/outcome.js';
import type { Marks, RouteKind, RoutingReport } from '../shared/routing-report.js';
import type { ExecutionRequest } from './request.js';

/** How far each kind of channel can be trusted, from 0 to 1. */
const traitsOf: Record<RouteKind, Pick<Marks, 'determinism' | 'auditability' | 'security'>> = {
  structured: { determinism: 1, auditability: 1, security: 1 },
  shell: { determinism: 0.8, auditability: 0.8, security: 0.8 },
  dom: { determinism: 0.6, auditability: 0.7, security: 0.5 },
  visual: { determinism: 0.3, auditability: 0.4, security: 0.5 },
  desktop: { determinism: 0.2, auditability: 0.3, security: 0.3 },
  person: { determinism: 0, auditability: 0, security: 0 },
};

/**
 * A route outranks a safer kind only if that kind keeps failing. Latency and cost order routes of the same
 * kind.
 */
const WEIGHTS: Marks = {
  determinism: 0.2,
  auditability: 0.15,
  security: 0.15,
  success: 0.46,
  latency: 0.02,
  cost: 0.02,
};
/** Each route starts with this many assumed successes, so that a single failure changes its score little. */
const ASSUMED_SUCCESSES = 5;
const SLOW_MS = 10_000;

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
  score: number;
  marks: Marks;
  /** Set if the route could not be used, or was tried and provably had no effect. */
  failure?: Failure;
}

export interface Routing {
  capability: string;
  /** Best first. */
  ranked: RankedRoute[];
  /** The index in `ranked` of the current route. */
  at: number;
  since: string;
}

const rounded = (value: number): number => Math.round(1000 * value) / 1000;
const factors = Object.keys(WEIGHTS) as (keyof Marks)[];

/**
 * Sorts routes best first, keeping the operator's order for ties. A `person` route is last: no route can
 * follow it.
 */
export function rank(routes: ExecutionRequest[], trials: Trial[][]): RankedRoute[] {
  const highestCost = Math.max(...routes.map(({ capability }) => capability?.route?.cost ?? 0));
  return routes
    .map((route, index): RankedRoute => {
      const { name = '', cost = 0 } = route.capability?.route ?? {};
      const kind = routeKindOf(route);
      const own = trials[index] ?? [];
      const times = own
        .flatMap(({ succeeded, durationMs }) => (succeeded ? [durationMs] : []))
        .sort((a, b) => a - b);
      const medianMs = times[Math.floor(times.length / 2)] ?? 0;
      const marks = {
        ...traitsOf[kind],
        success: rounded((times.length + ASSUMED_SUCCESSES) / (own.length + ASSUMED_SUCCESSES)),
        // In whole seconds, so that noise does not reorder quick routes.
        latency: rounded(SLOW_MS / (SLOW_MS + 1000 * Math.floor(medianMs / 1000))),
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

export const untriedOf = ({ ranked, at }: Routing): RankedRoute[] =>
  ranked.slice(at + 1).filter(({ failure }) => !failure);

const ROUTE_FAULTS: ErrorCode[] = [
  'target_unreachable',
  'egress_blocked',
  'secret_missing',
  'provision_failed',
  'sandbox_lost',
  'profile_in_use',
  'profile_unavailable',
  'volume_in_use',
  'step_failed',
  'timeout',
  'out_of_memory',
];
const NO_SUCH_API: unknown[] = [404, 405, 410, 429];

/**
 * Whether the route itself failed, so that another route may be tried. A target's refusal or a failed guard
 * does not count, because another route must not bypass either.
 */
export function isFaultOfRoute({ error, result }: Outcome): boolean {
  if (error?.code === 'http_error') return NO_SUCH_API.includes(result?.status);
  return error !== undefined && ROUTE_FAULTS.includes(error.code);
}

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
