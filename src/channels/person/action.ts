import { z } from 'zod';
import { defineAction, NO_NEEDS, resultType } from '../define-action.js';

const payload = z.strictObject({ instructions: z.string().min(1).max(2000) });

/** Asks a person to do by hand what a capability's other routes could not. */
export const person = defineAction({
  payload,
  result: resultType<{ instructions: string }>(),
  role: 'route-only',
  needs: () => NO_NEEDS,
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: () => 'person',
  fill: (given, insert) => insert.text(given),
});
