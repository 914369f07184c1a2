import { z } from 'zod';

export const imageReference = z
  .string()
  .regex(/^[a-z0-9](?!.*\.\.)[\w./:@-]{0,400}$/, 'must name an image, such as node:22-bookworm');

export const budgetSchema = z.strictObject({
  cpu: z.number().min(0.01).max(1024).default(1),
  memoryMb: z.int().min(8).max(4_194_304).default(1024),
  diskMb: z.int().min(8).max(4_194_304).default(2048),
  pids: z.int().min(1).max(1_000_000).default(256),
  egressMb: z.int().min(0).default(1024),
  egressMbPerSecond: z.number().min(0.01).optional(),
});
