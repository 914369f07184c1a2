import { z } from 'zod';
import { port } from '../../shared/fields.js';
import { defineAction, resultType } from '../define-action.js';

const payload = z.strictObject({ port });

/** Checks whether a port on the sandbox's loopback accepts connections. */
export const tcp = defineAction({
  payload,
  result: resultType<{ open: boolean }>(),
  role: 'any',
  needs: () => ({ sandbox: 'read', usesNetwork: false, scopes: ['sandbox:read'], inputs: [] }),
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: () => 'shell',
  fill: () => ({}),
});
