import { z } from 'zod';
import {
  type End,
  type Hello,
  type ProgramExit,
  STOP_REASONS,
  type ToolEnd,
} from '../../guest/protocol/messages.js';
import { oneLine } from '../../shared/text.js';

// Everything that an agent says is untrusted. A frame bounds its size, and these schemas bound its content.

const count = z.int().min(0);
const exitCode = z.int().min(0).max(255);
const message = z.string().transform((text) => oneLine(text, 600));

export const replies = {
  hello: z.object({ version: count, bootId: z.string().regex(/^[\w-]{1,40}$/) }) satisfies z.ZodType<Hello>,
  has: z.boolean(),
  write: count,
  waitForProgram: z
    .object({ exitCode, output: z.object({ stdout: count, stderr: count }) })
    .nullable() satisfies z.ZodType<ProgramExit | null>,
  wait: z.discriminatedUnion('kind', [
    z.object({
      kind: z.literal('exited'),
      exitCode,
      stoppedFor: z.enum(STOP_REASONS).optional(),
      usage: z.object({
        wallMs: count,
        cpuMs: count,
        peakMemoryBytes: count.optional(),
        diskBytes: count.optional(),
      }),
    }),
    z.object({ kind: z.literal('not_started'), reason: message }),
  ]) satisfies z.ZodType<End>,
  commands: z.array(z.string()),
  tool: z.object({ exitCode, errorText: message }) satisfies z.ZodType<ToolEnd>,
};
