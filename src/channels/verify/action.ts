import { z } from 'zod';
import type { JsonObject } from '../../shared/json.js';
import { defineAction, NO_NEEDS, resultType } from '../define-action.js';

const payload = z.strictObject({}).default({});

/** No action at all: the operation consists of its checks. */
export const verify = defineAction({
  payload,
  result: resultType<JsonObject>(),
  role: 'request-only',
  needs: () => NO_NEEDS,
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: null,
  fill: () => ({}),
});
