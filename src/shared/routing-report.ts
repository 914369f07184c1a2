export type RouteKind = 'structured' | 'shell' | 'dom' | 'visual' | 'desktop' | 'person';

/** How well a route does on each factor of the ranking, from 0 to 1. */
export type Marks = Record<
  'determinism' | 'auditability' | 'security' | 'success' | 'latency' | 'cost',
  number
>;

/** Which of a capability's routes was taken, and why each other route was not. */
export interface RoutingReport {
  chosen: string;
  routes: { name: string; kind: RouteKind; score: number; marks: Marks; whyNot?: string }[];
}
