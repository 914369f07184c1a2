import { z } from 'zod';
import { defineAction } from '../define-action.js';

const payload = z.strictObject({ language: z.enum(['python', 'javascript']), source: z.string() });

export type CodePayload = z.output<typeof payload>;

export const code = defineAction({
  payload,
  needs: () => ({ sandbox: 'write', scopes: ['sandbox:exec'] }),
  fill: () => ({}),
});
