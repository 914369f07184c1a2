import { z } from 'zod';
import type { Json } from '../../shared/json.js';
import { defineAction, resultType } from '../define-action.js';
import type { Streams } from '../result-fields.js';

const payload = z.strictObject({ language: z.enum(['python', 'javascript']), source: z.string() });

export type CodePayload = z.output<typeof payload>;

/** Runs a cell of Python or JavaScript. As in a notebook, an environment keeps variables between cells. */
export const code = defineAction({
  payload,
  result: resultType<Streams & { value: Json }>(),
  role: 'any',
  needs: () => ({ sandbox: 'write', usesNetwork: false, scopes: ['sandbox:exec'], inputs: [] }),
  destination: () => undefined,
  policyFacts: ({ source }) => ({ command: source }),
  routeKind: () => 'shell',
  fill: () => ({}),
});
