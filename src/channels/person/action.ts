import { z } from 'zod';
import { defineAction } from '../define-action.js';

const payload = z.strictObject({ instructions: z.string().min(1).max(2000) });

export type PersonPayload = z.output<typeof payload>;

/** Only a capability's route can be one. */
export const person = defineAction({ payload, fill: (given, insert) => insert.text(given) });
