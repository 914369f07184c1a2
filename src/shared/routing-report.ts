/**
 * How one of a capability's routes (alternative actions) does its work, most reliable first. `structured` is
 * an API call or the like, `dom` drives a browser by its elements, `visual` by coordinates, and `person`
 * hands the task to a human.
 */
export type RouteKind = 'structured' | 'shell' | 'dom' | 'visual' | 'desktop' | 'person';

/** A route's score on each factor of the ranking, from 0 (worst) to 1 (best). */
export type FactorScores = Record<
  'determinism' | 'auditability' | 'security' | 'success' | 'latency' | 'cost',
  number
>;

/** Which of a capability's routes was taken, and why each other route was not. */
export interface RoutingReport {
  chosen: string;
  routes: { name: string; kind: RouteKind; score: number; marks: FactorScores; whyNot?: string }[];
}
