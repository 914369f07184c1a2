import { z } from 'zod';
import type { JsonObject } from '../../shared/json.js';
import { defineAction, NO_NEEDS, resultType } from '../define-action.js';

const payload = z.strictObject({}).default({});

/** An action that does nothing, for a request that only runs its `expectedEvidence` checks. */
export const verify = defineAction({
  payload,
  result: resultType<JsonObject>(),
  // It cannot be a probe or a capability's route.
  role: 'request-only',
  needs: () => NO_NEEDS,
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: null,
  // No field accepts a {{placeholder}}.
  fill: () => ({}),
});
