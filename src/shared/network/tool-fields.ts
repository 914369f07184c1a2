import { z } from 'zod';
import type { JsonObject } from '../json.js';
import type { Grant } from '../ticket.js';

/** What the operator attaches to one tool. The other fields are those of a capability, as written. */
export type ToolSettings = JsonObject & { key?: string; risk?: Grant['risk'] };

const patterns = z.array(z.string().trim().min(1), 'must be a list of names, in which * stands for anything');

/** The settings of a target that has tools. `settings` validates one entry of `tools`. */
export function toolFieldsOf(settings: z.ZodType<ToolSettings>) {
  return {
    includeTools: patterns.optional(),
    excludeTools: patterns.optional(),
    tools: z.record(z.string(), settings).optional(),
  };
}

export type ToolFields = z.output<z.ZodObject<ReturnType<typeof toolFieldsOf>>>;
