import { z } from 'zod';
import { port } from '../../shared/fields.js';
import { defineAction, resultType } from '../define-action.js';

const payload = z.strictObject({ port });

/** Whether a port of the sandbox's own loopback takes a connection. */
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
