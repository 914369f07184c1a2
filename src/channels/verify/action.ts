import { z } from 'zod';
import { defineAction } from '../define-action.js';

/** No action at all: the operation consists of its checks. */
export const verify = defineAction({ payload: z.strictObject({}).default({}), fill: () => ({}) });
