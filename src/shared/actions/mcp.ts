import { z } from 'zod';
import { targetNamed } from '../network/targets.js';
import { defineAction } from './action.js';

const payload = z.strictObject({
  target: z.string(),
  tool: z.string().min(1).max(200),
  arguments: z.record(z.string(), z.json()).default({}),
});

export type McpPayload = z.output<typeof payload>;

export const mcp = defineAction({
  payload,
  aim({ target: name, tool }, { targets }) {
    const target = targetNamed(targets, name, 'mcp');
    return { name, target, writes: !target.reads.includes(tool) };
  },
  fill: (given, insert) => ({ arguments: insert.values(given.arguments) }),
});
